
(function roofline() {
  const LEFT = 70, RIGHT = 780, TOP = 16, BOTTOM = 336;
  const plot = byId("roofline"), device = profile.device;
  const points = acrossModules(profile.rows)
    .filter((row) => row.flops > 0 && row.busy_time > 0)
    .map((row) => ({ row, x: row.flops / row.bytes, y: (row.flops / row.busy_time) * 1e6 }))
    .sort((a, b) => b.row.busy_time - a.row.busy_time);
  if (!device || points.length === 0) {
    byId("roofline-note").textContent = "No GEMM was timed.";
    plot.remove();
    return;
  }
  const roofs =
    device.half > device.float32
      ? [["16-bit", device.half], ["TF32", device.tf32], ["float32", device.float32]]
      : [["float32", device.float32]];

  /** A logarithmic axis over whole decades. */
  function axis(values, first, last) {
    const logs = values.map(Math.log10);
    const low = Math.floor(Math.min(...logs) - 0.1), high = Math.ceil(Math.max(...logs) + 0.1);
    return {
      ticks: Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i)),
      at: (value) => first + ((Math.log10(value) - low) / (high - low)) * (last - first),
    };
  }
  const rates = roofs.map(([, rate]) => rate), ridges = rates.map((rate) => rate / device.bytes);
  const x = axis([...points.map((point) => point.x), ...ridges], LEFT, RIGHT);
  const y = axis([...points.map((point) => point.y), ...rates], BOTTOM, TOP);

  for (const tick of x.ticks) {
    add(plot, "path", "", { class: "grid", d: `M${x.at(tick)},${TOP}V${BOTTOM}` });
    add(plot, "text", formatRate(tick), { x: x.at(tick), y: BOTTOM + 16, "text-anchor": "middle" });
  }
  for (const tick of y.ticks) {
    add(plot, "path", "", { class: "grid", d: `M${LEFT},${y.at(tick)}H${RIGHT}` });
    add(plot, "text", formatRate(tick), { x: LEFT - 6, y: y.at(tick) + 4, "text-anchor": "end" });
  }
  const centred = (transform) => ({ transform, "text-anchor": "middle" });
  const below = `translate(${(LEFT + RIGHT) / 2},${BOTTOM + 36})`;
  add(plot, "text", `FLOPs for each byte (memory: ${formatRate(device.bytes)}B/s)`, centred(below));
  add(plot, "text", "FLOP/s", centred(`translate(14,${(TOP + BOTTOM) / 2}) rotate(-90)`));

  const foot = Math.max(x.ticks[0], y.ticks[0] / device.bytes);
  for (const [name, rate] of roofs) {
    const slope = `M${x.at(foot)},${y.at(foot * device.bytes)}L${x.at(rate / device.bytes)},${y.at(rate)}`;
    add(plot, "path", "", { class: "roof", d: `${slope}H${RIGHT}` });
    add(plot, "text", `${name}, ${formatRate(rate)}`, { x: RIGHT + 6, y: y.at(rate) + 4 });
  }

  for (const point of points) {
    const { row } = point;
    const radius = Math.max(3, 40 * Math.sqrt(row.busy_time / busyTime));
    const circle = add(plot, "circle", "", { cx: x.at(point.x), cy: y.at(point.y), r: radius });
    circle.style.fill = `var(--${row.phase})`;
    const speed = `${formatTime(row.busy_time)} at ${formatRate(point.y)}FLOP/s`;
    const lines = [row.key, row.module && `in ${row.module}`, row.tensors, speed];
    circle.addEventListener("pointermove", (event) => showTip(event, lines));
    circle.addEventListener("pointerleave", (event) => showTip(event, null));
  }
})();
