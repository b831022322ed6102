/** One plot: its lines under the ruler, and beside them their values at the playhead. */

import uPlot from "uplot";
import { lastAtOrBefore, SAME_TIME } from "../data/pages";
import { isOffline } from "../data/server";
import type { Source } from "../data/source";
import type { PlotFacts } from "../data/types";
import { keepAsking } from "../debug/requests";
import type { Standing } from "../debug/types";
import type { Span } from "../play/player";
import { fill, h, setPressed, setText } from "../ui/dom";
import { messageOf } from "../ui/notices";
import { brief, fixed } from "../ui/numbers";
import type { Axis } from "./axis";

export const PLOT_HEIGHT = 100;

export const COLOURS = "#ff7b72 #6fd08c #62a8ff #f2c14e #c792ea #4fd6d0 #ff9f5a #f48fc0 #b5d55f #aab4c8".split(" ");
export const REFINE_AFTER_MS = 150;

interface Points {
  thinned: boolean;
  times: Float64Array;
  lines: (Float32Array | Float64Array)[];
}

export class Plot {
  readonly element: HTMLElement;
  private readonly top = h("span", "bound top");
  private readonly bottom = h("span", "bound bottom");
  private readonly standing = h("span");
  private readonly lane = h("div", "lane", this.top, this.bottom, this.standing);
  private readonly legend = h("div");
  private lines: string[] = [];
  private values: HTMLElement[] = [];
  private isApproximate = false;
  /** The span that the points were simulated for. They say nothing of other times. */
  private covered: Span = [-Infinity, Infinity];
  private chart?: uPlot;
  private whole?: Points;
  private points?: Points;
  private timer = 0;
  private gone = false;

  /** `answer` is what to ask `source` for. */
  constructor(
    private readonly facts: PlotFacts,
    private readonly source: Source,
    private readonly answer: string,
    private readonly axis: Axis,
    private time: number,
  ) {
    this.setLines(facts.lines);
    const title = h("span", { className: "ellipsis", title: facts.body ?? facts.title }, facts.title);
    const gutter = h("div", "gutter", h("h3", "row", title, h("span", "muted", facts.unit)), this.legend);
    this.element = h("div", { className: "plot", role: "figure", ariaLabel: facts.title }, gutter, this.lane);
    axis.attach(this.lane);
    if (answer !== "plot") this.measure();
    else {
      this.fetch({}, (points) => {
        this.whole = points;
        this.follow();
      });
    }
  }

  /** Draws the axis's span at once from what is here, and asks for finer points if there are any. */
  follow(): void {
    if (this.answer !== "plot") {
      if (this.points) this.draw(this.points);
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.measure(), REFINE_AFTER_MS);
    }
    if (!this.whole) return;
    const span = this.axis.span.now;
    this.draw(this.whole);
    clearTimeout(this.timer);
    if (!this.whole.thinned || !this.axis.isZoomed || isOffline) return;
    const refine = (points: Points) => span === this.axis.span.now && this.draw(points);
    this.timer = setTimeout(() => this.fetch({ start: span[0], end: span[1] }, refine), REFINE_AFTER_MS);
  }

  showValuesAt(time: number): void {
    this.time = time;
    if (!this.points) return;
    const { times, lines, thinned } = this.points;
    const row = lastAtOrBefore(times, time + SAME_TIME);
    const gap = times[row + 1] - times[row];
    const fraction = !this.facts.held && gap > 0 ? Math.max(time - times[row], 0) / gap : 0;
    lines.forEach((line, index) => {
      const value = fraction ? line[row] + fraction * (line[row + 1] - line[row]) : line[row];
      const isUnknown = row < 0 || time > this.covered[1] || (Number.isNaN(value) && this.answer !== "plot");
      const text = isUnknown ? "" : isDwarfed(value, this.chart) ? fixed(value, 3) : this.text(value);
      setText(this.values[index], (thinned || this.isApproximate) && text ? `~${text}` : text);
    });
  }

  dispose(): void {
    this.gone = true;
    clearTimeout(this.timer);
    this.chart?.destroy();
  }

  /** A position keeps its millimetres however far it is from the origin. */
  private text(value: number): string {
    return this.facts.body && Math.abs(value) >= 10 ? fixed(value, 3) : brief(value);
  }

  private setLines(lines: string[]): void {
    this.chart?.destroy();
    this.chart = this.points = undefined;
    this.lines = lines;
    this.values = lines.map(() => h("span", "mono"));
    this.legend.className = `legend ${lines.length > 5 ? "double" : ""}`;
    fill(this.legend, ...lines.map(this.entry, this));
  }

  /** Has the axis's span simulated again, and draws it as it comes. */
  private measure(): void {
    const span = this.axis.span.now;
    const say = (text: string, tone: string, title = text) =>
      Object.assign(this.standing, { textContent: text, className: `standing ellipsis ${tone}`, title });
    const use = (bytes: ArrayBuffer) => {
      const end = 4 + new DataView(bytes).getUint32(0, true);
      const head: Standing = JSON.parse(new TextDecoder().decode(bytes.slice(4, end)));
      const { progress, lines, approximate, problem } = head;
      if (lines.join() !== this.lines.join()) this.setLines(lines);
      [this.isApproximate, this.covered] = [Boolean(approximate), span];
      if (lines.length) this.draw(decodePoints(bytes.slice(end), lines.length));
      if (problem) say(problem, "bad");
      else if (progress < 1) say(`Simulating… ${Math.floor(100 * progress)}%`, "muted");
      else if (approximate) say(`Approximate. ${approximate}.`, "warn");
      else say(lines.length ? "" : "No contact", "muted");
      this.element.ariaBusy = String(progress < 1);
      return progress === 1;
    };
    this.element.ariaBusy = "true";
    if (!this.points) say("Simulating…", "waiting");
    const ask = () => this.source.bytes(this.answer, { start: span[0], end: span[1], time: this.time });
    keepAsking(ask, () => !this.gone && span === this.axis.span.now, use).catch((error) => {
      say(messageOf(error), "bad");
      this.element.ariaBusy = "false";
    });
  }

  private entry(name: string, index: number): HTMLElement {
    const swatch = h("span", "swatch");
    swatch.style.background = COLOURS[index];
    const label = h("span", "ellipsis grow", name);
    const entry = h(
      "button",
      { className: "row", title: name, ariaPressed: "true" },
      swatch,
      label,
      this.values[index],
    );
    entry.onclick = () => {
      const show = entry.ariaPressed !== "true";
      setPressed(entry, show);
      this.chart?.setSeries(index + 1, { show });
    };
    return entry;
  }

  private async fetch(span: Record<string, number>, use: (points: Points) => void): Promise<void> {
    try {
      const bytes = await this.source.bytes("plot", span);
      if (!this.gone) use(decodePoints(bytes, this.lines.length));
    } catch (error) {
      if (!this.whole) this.lane.append(h("p", "hint", messageOf(error)));
    }
  }

  private draw(points: Points): void {
    const size = { width: this.axis.width.now, height: PLOT_HEIGHT - 1 };
    this.chart ??= new uPlot({ ...size, ...this.options() }, [[]], this.lane);
    const chart = this.chart;
    chart.batch(() => {
      if (chart.width !== size.width) chart.setSize(size);
      if (points !== this.points) {
        const lines = points.lines.map((line) => Array.from(line, (value) => (Number.isFinite(value) ? value : null)));
        chart.setData([points.times, ...lines], false);
      }
      chart.setScale("x", { min: this.axis.span.now[0], max: this.axis.span.now[1] });
    });
    this.points = points;
    this.showValuesAt(this.time);
  }

  private options(): Omit<uPlot.Options, "width" | "height"> {
    const range = (_: uPlot, least: number | null, high: number | null): uPlot.Range.MinMax => {
      const low = this.answer === "force" && least !== null ? Math.min(least, 0) : least;
      setText(this.top, high === null ? "" : this.text(high));
      setText(this.bottom, low === null || low === high ? "" : this.text(low));
      if (low === null || high === null) return [0, 1];
      return low === high ? [low - 1, high + 1] : [low, high];
    };
    const paths = this.facts.held ? uPlot.paths.stepped?.({ align: 1 }) : uPlot.paths.linear?.();
    const points = { show: this.whole?.times.length === 1 };
    return {
      pxAlign: false,
      padding: [10, 0, 10, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: { x: { time: false, auto: false }, y: { range } },
      axes: [{ show: false }, { show: false }],
      series: [{}, ...this.lines.map((_, index) => ({ stroke: COLOURS[index], width: 1.25, paths, points }))],
    };
  }
}

/** Whether a value is as good as zero on its plot's scale, where an exponent would only distract. */
function isDwarfed(value: number, chart?: uPlot): boolean {
  const { min, max } = chart?.scales.y ?? {};
  return value !== 0 && Math.abs(value) < 1e-3 && (max ?? 1) - (min ?? 0) > 0.1;
}

function decodePoints(bytes: ArrayBuffer, lines: number): Points {
  const [flags] = new Float64Array(bytes, 0, 1);
  const Line = flags & 2 ? Float64Array : Float32Array;
  const size = Line.BYTES_PER_ELEMENT;
  const count = (bytes.byteLength - 8) / (8 + size * lines);
  return {
    thinned: Boolean(flags & 1),
    times: new Float64Array(bytes, 8, count),
    lines: Array.from({ length: lines }, (_, line) => new Line(bytes, 8 + count * (8 + size * line), count)),
  };
}
