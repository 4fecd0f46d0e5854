
(function timeline() {
  const ROW = 20, HEADING = 22, AXIS = 20, LEAST_SPAN = 1;
  const COLOUR_OF_KIND = {
    module: "range", replaying: "range", loading: "waiting", preparing: "setup", recording: "setup",
  };
  const { texts, tracks: slicesByTrack, complete } = profile.timeline;
  const canvas = byId("timeline");
  const context = canvas.getContext("2d");

  let height = AXIS, end = LEAST_SPAN;
  const tracks = Object.entries(slicesByTrack).map(([name, slices]) => {
    const track = { name, slices, top: height + HEADING };
    height = track.top + ROW * slices.reduce((most, slice) => Math.max(most, slice[2] + 1), 1) + 4;
    end = slices.reduce((latest, [start, duration]) => Math.max(latest, start + duration), end);
    return track;
  });
  let from = 0, span = end;

  function drawAxis(width, scale) {
    const rough = (120 / width) * span;
    const unit = 10 ** Math.floor(Math.log10(rough));
    const step = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough);
    const [size, name] = step >= 100 ? [1000, "ms"] : [1, "µs"];
    for (let tick = Math.ceil(from / step); tick * step < from + span; tick++) {
      const x = (tick * step - from) * scale;
      context.fillStyle = colour("rule");
      context.fillRect(x, 0, 1, height);
      context.fillStyle = colour("faint");
      context.fillText(`${Number(((tick * step) / size).toFixed(1))} ${name}`, x + 4, AXIS / 2);
    }
  }

  function drawTrack({ name, slices, top }, width, scale) {
    const letter = context.measureText("m").width;
    const fills = new Map();
    context.fillStyle = colour("ink");
    context.fillText(name, 4, top - HEADING / 2);
    for (const [start, duration, depth, kind, label] of slices) {
      const left = Math.max(0, (start - from) * scale);
      const length = Math.min(width, (start + duration - from) * scale) - left;
      if (length < 0) continue;
      if (!fills.has(kind)) fills.set(kind, colour(COLOUR_OF_KIND[texts[kind]] ?? texts[kind]));
      const y = top + depth * ROW;
      context.fillStyle = fills.get(kind);
      context.fillRect(left, y, length > 3 ? length - 1 : Math.max(length, 0.3), ROW - 1);
      if (length < 5 * letter) continue;
      context.fillStyle = "#fff";
      context.fillText(texts[label].slice(0, (length - 6) / letter), left + 3, y + ROW / 2);
    }
  }

  function draw() {
    const width = canvas.clientWidth;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px ui-monospace, monospace";
    context.textBaseline = "middle";
    drawAxis(width, width / span);
    for (const track of tracks) drawTrack(track, width, width / span);
  }

  function show(newFrom, newSpan) {
    span = newSpan;
    from = Math.min(Math.max(newFrom, 0), end - span);
    draw();
  }

  /** `pivot` is the share of the width that stays in place. */
  function zoom(factor, pivot = 0.5) {
    const newSpan = Math.min(end, Math.max(LEAST_SPAN, span / factor));
    show(from + (span - newSpan) * pivot, newSpan);
  }

  function describeSliceAt({ offsetX, offsetY }) {
    const pixel = span / canvas.clientWidth, time = from + offsetX * pixel;
    for (const { slices, top } of tracks) {
      const row = Math.floor((offsetY - top) / ROW);
      const found = slices.find(
        ([start, duration, depth]) =>
          depth === row && start <= time + pixel && time - pixel <= start + duration,
      );
      if (!found) continue;
      const [kind, name, module] = found.slice(3).map((number) => texts[number]);
      return [name, module && `in ${module}`, `${kind}, ${formatTime(found[1])}`];
    }
    return null;
  }

  const pivotOf = (event) => event.offsetX / canvas.clientWidth;
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 200), pivotOf(event));
  });
  canvas.addEventListener("dblclick", (event) => zoom(4, pivotOf(event)));
  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) show(from - (event.movementX / canvas.clientWidth) * span, span);
    showTip(event, event.buttons ? null : describeSliceAt(event));
  });
  canvas.addEventListener("pointerleave", (event) => showTip(event, null));
  byId("zoom-in").addEventListener("click", () => zoom(2));
  byId("zoom-out").addEventListener("click", () => zoom(0.5));
  byId("zoom-reset").addEventListener("click", () => show(0, end));
  addEventListener("resize", draw);

  for (const name of ["forward", "backward", "update", "waiting", "setup"]) {
    add(byId("timeline-legend"), "i").style.background = `var(--${name})`;
    byId("timeline-legend").append(name);
  }
  if (!complete) byId("timeline-note").append(" Only the beginning is shown; the trace has it all.");
  draw();
})();
