
(function table() {
  const MOST_ROWS = 300;
  const text = (title, valueOf) => ({ title, valueOf, format: String });
  const number = (title, valueOf, format) => ({ title, valueOf, format, isNumber: true });
  const ofBusyTime = (name) => (row) => (row.busy_time > 0 ? row[name] / row.busy_time : 0);
  const perMicrosecond = (rate) => formatRate(rate * 1e6);
  const share = number("Share", (row) => row.busy_time / busyTime, formatShare);
  const columns = [
    text("Op", (row) => row.key),
    text("Module", (row) => row.module),
    number("Calls", (row) => row.count, String),
    share,
    number("GPU", (row) => row.self_device_time_total, formatTime),
    number("CPU", (row) => row.self_cpu_time_total, formatTime),
    number("FLOP/s", ofBusyTime("flops"), perMicrosecond),
    number("of limit", ofBusyTime("arithmetic_floor"), formatShare),
    number("Bytes/s", ofBusyTime("bytes"), perMicrosecond),
    number("of limit", ofBusyTime("memory_floor"), formatShare),
    number("Allocated", (row) => row.new_bytes, formatSize),
    text("Tensor cores", (row) => ({ true: "yes", false: "no" })[row.uses_tensor_cores] ?? ""),
    text("Tensors", (row) => row.tensors),
    text("Kernels", (row) => row.kernels.map(([name]) => name.replace(/^void /, "")).join("\n")),
  ].filter((column) => profile.rows.some(column.valueOf));
  const joinedRows = acrossModules(profile.rows);
  let sortedBy = share, descending = true;

  function compare(a, b) {
    const [first, second] = (descending ? [b, a] : [a, b]).map(sortedBy.valueOf);
    return sortedBy.isNumber ? first - second : first.localeCompare(second, "en", { numeric: true });
  }

  function fill() {
    const wanted = byId("filter").value.toLowerCase();
    const mentions = (row) =>
      columns.some((column) => !column.isNumber && column.valueOf(row).toLowerCase().includes(wanted));
    const rows = (byId("by-module").checked ? profile.rows : joinedRows).filter(mentions);
    const body = byId("ops").tBodies[0];
    body.replaceChildren();
    for (const row of rows.sort(compare).slice(0, MOST_ROWS)) {
      const line = add(body, "tr");
      for (const { valueOf, format, isNumber } of columns) {
        const shown = valueOf(row) ? format(valueOf(row)) : "";
        add(line, "td", shown, isNumber ? { class: "number" } : { title: shown });
      }
    }
    for (const column of columns) {
      const order = descending ? "descending" : "ascending";
      column.heading.setAttribute("aria-sort", column === sortedBy ? order : "none");
    }
    byId("table-note").textContent =
      `${Math.min(rows.length, MOST_ROWS)} of ${rows.length} rows. Times leave out the ops inside.`;
  }

  for (const column of columns) {
    const attributes = column.isNumber ? { class: "number" } : {};
    column.heading = add(byId("ops").tHead.rows[0], "th", "", attributes);
    add(column.heading, "button", column.title).addEventListener("click", () => {
      descending = column === sortedBy ? !descending : Boolean(column.isNumber);
      sortedBy = column;
      fill();
    });
  }
  byId("filter").addEventListener("input", fill);
  byId("by-module").addEventListener("change", fill);
  fill();
})();
