// Draws each chart with Chart.js, from the JSON that follows it. That JSON may hold these keys beside Chart.js's own:
//   a scale's `unit`      "dollars", or "time" for seconds since 1970, shown in UTC
//   a scale's `marks`     its ticks, as pairs of a value and a name
//   a scale's `headroom`  leaves a gap at the top, between this panel and the next
//   a point's `text`      what pointing at it shows
//   a point's `caption`   written beside it: on its dataset's `captionSide`, or above it if that has no room
const pageColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const [INK, CARD, LINE, FADED] = [...["--ink", "--card", "--line"].map(pageColour), "#87929e"];
// What a dataset says where it wants the colour of text.
const LIGHT_PAGES_INK = "#1f2933";
// Of the 12 px font, on the wide side.
const CHARACTER_PX = 7.5;
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const TIME_STEPS = [1, 10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY];
const TIME_LABEL_PX = 80;
const SHORTEST_DRAG_PX = 12;

Object.assign(Chart.defaults, { color: INK, borderColor: LINE, animation: false, maintainAspectRatio: false });
Chart.defaults.font.family = "system-ui, sans-serif";
Chart.defaults.elements.line.borderWidth = 1.3;
Chart.defaults.datasets.line.pointRadius = 0;

const utc = (seconds, parts) => new Date(seconds * 1000).toLocaleString("en-GB", { timeZone: "UTC", ...parts });

function timeTicks({ min, max, maxWidth }) {
  const shortest = ((max - min) * TIME_LABEL_PX) / maxWidth;
  const step = TIME_STEPS.find((each) => each >= shortest) ?? Math.ceil(shortest / DAY) * DAY;
  const ticks = [];
  for (let value = Math.ceil(min / step) * step; value <= max; value += step) ticks.push({ value });
  return ticks;
}

function timeLabel(value, index, ticks) {
  const time = utc(value, { timeStyle: ticks.some((tick) => tick.value % MINUTE) ? "medium" : "short" });
  const isNewDay = index === 0 || Math.floor(value / DAY) > Math.floor(ticks[index - 1].value / DAY);
  return isNewDay ? [time, utc(value, { dateStyle: "medium" })] : time;
}

// Chart.js cuts off text that is too long. Lines break after a space, or in a long name after an underscore.
function wrap(text, widthPx) {
  const most = Math.max(Math.floor(widthPx / CHARACTER_PX), 8);
  const pieces = text.match(new RegExp(`[^ _]{1,${most}}[ _]*|[ _]+`, "gu")) ?? [];
  const lines = [""];
  for (const piece of pieces) {
    if (lines.at(-1) && (lines.at(-1) + piece).trimEnd().length > most) lines.push("");
    lines[lines.length - 1] += piece;
  }
  return lines.map((line) => line.trimEnd());
}

function rowLabel(value) {
  return wrap(this.getLabelForValue(value), this.chart.width * 0.45);
}

function toScale({ unit, marks, headroom, ...scale }) {
  scale.ticks = { includeBounds: false, maxRotation: 0, ...scale.ticks };
  if (scale.type === "category") {
    scale.grid = { display: false };
    Object.assign(scale.ticks, { callback: rowLabel, autoSkip: false });
  } else if (unit === "dollars") {
    scale.ticks.format = { style: "currency", currency: "USD", currencyDisplay: "narrowSymbol" };
    scale.ticks.format.trailingZeroDisplay = "stripIfInteger";
  } else if (unit === "time") {
    scale.afterBuildTicks = (axis) => (axis.ticks = timeTicks(axis));
    Object.assign(scale.ticks, { callback: timeLabel, autoSkip: false });
  } else if (marks) {
    const names = new Map(marks);
    const all = marks.map(([value]) => ({ value }));
    scale.afterBuildTicks = (axis) => (axis.ticks = all.filter(({ value }) => axis.min <= value && value <= axis.max));
    Object.assign(scale.ticks, { callback: (value) => names.get(value), autoSkip: false });
    // On a narrow chart, Chart.js gives each of several stacked axes too little width for its names.
    const longest = Math.max(...marks.map(([, name]) => name.length));
    if (scale.stack) scale.afterFit = (axis) => (axis.width = (longest + 2) * CHARACTER_PX);
  }
  if (headroom) {
    scale.bounds = "data";
    scale.afterDataLimits = (axis) => (axis.max = (axis.max || 1) * 1.15);
    scale.afterBuildTicks = (axis) => (axis.ticks = axis.ticks.filter(({ value }) => value < axis.max / 1.1));
  }
  return scale;
}

// With its own background, a chart stays readable if the page's colours change after it was drawn.
const background = {
  id: "background",
  beforeDraw({ ctx, width, height }) {
    ctx.save();
    ctx.fillStyle = CARD;
    ctx.fillRect(0, 0, width, height);
    ctx.restore();
  },
};

// A caption that would cover an earlier one is left out; pointing at its mark still names it.
const captions = {
  id: "captions",
  afterDatasetsDraw(chart) {
    const { ctx, chartArea } = chart;
    const written = [];
    ctx.save();
    Object.assign(ctx, { fillStyle: INK, font: `12px ${Chart.defaults.font.family}`, textBaseline: "middle" });
    Object.assign(ctx, { strokeStyle: CARD, lineWidth: 5, lineJoin: "round" });
    chart.data.datasets.forEach(({ data, captionSide }, index) => {
      chart.getDatasetMeta(index).data.forEach((mark, at) => {
        const { caption } = data[at];
        if (!caption || !chart.isPointInArea(mark)) return;
        const { width } = ctx.measureText(caption);
        const [left, right] = [mark.x - 9 - width, mark.x + 7];
        const beside = (captionSide === "left" ? [left, right] : [right, left]).map((x) => ({ x, y: mark.y }));
        const above = { x: mark.x - width / 2, y: mark.y - 14 };
        const isFree = ({ x, y }) =>
          written.every((other) => Math.abs(other.y - y) >= 12 || x >= other.x + other.width || other.x >= x + width);
        const fits = ({ x }) => x >= chartArea.left && x + width <= chart.width;
        const place = [...beside, ...(captionSide ? [above] : [])].find((each) => fits(each) && isFree(each));
        if (!place) return;
        written.push({ ...place, width });
        ctx.strokeText(caption, place.x, place.y);
        ctx.fillText(caption, place.x, place.y);
      });
    });
    ctx.restore();
  },
};

// Datasets of one name, as in the panels of one chart, share an entry and are hidden together.
function legendOf(datasets) {
  const names = datasets.map((each) => each.label);
  const entry = (chart, { type, fill, label, borderColor }, datasetIndex) => {
    const colour = chart.isDatasetVisible(datasetIndex) ? borderColor : FADED;
    const pointStyle = type === "scatter" ? "circle" : type === "line" && !fill ? "line" : "rect";
    const look = { pointStyle, fillStyle: colour, strokeStyle: colour, lineWidth: 2 };
    return { text: label, datasetIndex, fontColor: colour === FADED ? FADED : INK, ...look };
  };
  return {
    display: names.some(Boolean),
    align: "start",
    labels: {
      usePointStyle: true,
      boxHeight: 7,
      padding: 14,
      generateLabels: (chart) => datasets.map((dataset, index) => entry(chart, dataset, index)),
      filter: ({ text, datasetIndex }) => text && names.indexOf(text) === datasetIndex,
    },
    onClick(_, { text }, { chart }) {
      const wasShown = chart.isDatasetVisible(names.indexOf(text));
      names.forEach((name, index) => name === text && chart.setDatasetVisibility(index, !wasShown));
      chart.update();
    },
  };
}

function describe({ raw, dataset, chart }, unit) {
  if (raw.text) return raw.text.split("\n").flatMap((line) => wrap(line, Math.min(chart.width / 2, 500)));
  const { x } = chart.options.scales;
  const at = unit === "time" ? utc(raw.x, { dateStyle: "medium", timeStyle: "short" }) : `${raw.x} ${x.title.text}`;
  return [at, `${dataset.label}: ${raw.y}`];
}

// A drag zooms to its width, and to its height where the chart has one numeric y axis. A double click goes back.
function allowZoom(chart, scales) {
  const { canvas } = chart;
  const names = scales.y && scales.y.type !== "category" ? ["x", "y"] : ["x"];
  const box = Object.assign(document.createElement("div"), { className: "selection" });
  let start;
  const place = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const dragged = (end) => names.filter((name) => Math.abs(end[name] - start[name]) >= SHORTEST_DRAG_PX);
  const setRange = (name, { min, max }) => Object.assign(chart.config.options.scales[name], { min, max });

  canvas.addEventListener("mousedown", (event) => {
    if (event.button === 0 && chart.isPointInArea(place(event))) start = place(event);
  });
  addEventListener("mousemove", (event) => {
    if (!start) return;
    const [end, area] = [place(event), chart.chartArea];
    const [left, right] = dragged(end).includes("x") ? [start.x, end.x] : [area.left, area.right];
    const [top, bottom] = dragged(end).includes("y") ? [start.y, end.y] : [area.top, area.bottom];
    Object.assign(box.style, { left: `${Math.min(left, right)}px`, width: `${Math.abs(right - left)}px` });
    Object.assign(box.style, { top: `${Math.min(top, bottom)}px`, height: `${Math.abs(bottom - top)}px` });
    box.hidden = dragged(end).length === 0;
    canvas.after(box);
  });
  addEventListener("mouseup", (event) => {
    if (!start) return;
    const end = place(event);
    for (const name of dragged(end)) {
      const values = [start, end].map((point) => chart.scales[name].getValueForPixel(point[name]));
      setRange(name, { min: Math.min(...values), max: Math.max(...values) });
    }
    start = undefined;
    box.remove();
    chart.update();
  });
  canvas.addEventListener("dblclick", () => {
    for (const name of names) setRange(name, scales[name]);
    chart.update();
  });
}

for (const frame of document.querySelectorAll(".chart")) {
  const { datasets, scales, rows } = JSON.parse(frame.nextElementSibling.textContent);
  for (const dataset of datasets.filter((each) => each.borderColor === LIGHT_PAGES_INK)) {
    Object.assign(dataset, { borderColor: INK, backgroundColor: INK });
  }
  const callbacks = { title: () => "", label: (item) => describe(item, scales.x.unit) };
  const chart = new Chart(frame.firstElementChild, {
    data: { datasets, labels: rows },
    plugins: [background, captions],
    options: {
      indexAxis: rows.length ? "y" : "x",
      interaction: { mode: "nearest", axis: "xy", intersect: false },
      scales: Object.fromEntries(Object.entries(scales).map(([name, scale]) => [name, toScale(scale)])),
      plugins: { legend: legendOf(datasets), tooltip: { displayColors: false, callbacks } },
    },
  });
  allowZoom(chart, scales);
}
