/** The page's frame: a bar, the view between two panels, and the dock. */

import { onDrag, toggleButton } from "./controls";
import { fill, h } from "./dom";
import { icon } from "./icons";
import { notices } from "./notices";
import { clamp } from "./numbers";
import { Value } from "./value";

/** As in `phone.css`: there is no room for a panel beside the view. */
const PHONE = matchMedia("(max-width: 599px)");
const ROOM_FOR_BOTH_PANELS = 1100;

export class Layout {
  readonly title = h("div", "row title");
  readonly toolbar = h("div", "row");
  readonly actions = h("div", "row");
  readonly banner = h("div", { className: "banner", role: "alert", hidden: true });
  readonly left = h("aside", "panel left");
  readonly right = h("aside", "panel right");
  readonly host = h("div", "host");
  readonly view = h("div", "view", this.host, notices);
  readonly dock = h("footer", "dock");
  readonly isNarrow = innerWidth < ROOM_FOR_BOTH_PANELS;
  readonly showsLeft = new Value(true);
  readonly showsRight = new Value(!this.isNarrow);
  private readonly cover = h("div", { className: "cover", hidden: true });

  constructor() {
    this.view.append(this.cover);
    // An iframe may get its width only after its script has started.
    let wasPhone = false;
    new ResizeObserver(() => {
      if (wasPhone !== this.isPhone) this.showsLeft.set(wasPhone);
      wasPhone = this.isPhone;
    }).observe(document.documentElement);
    const sides = [
      [this.left, this.showsLeft, splitter("left", () => this.left.offsetWidth, 1)],
      [this.right, this.showsRight, splitter("right", () => this.right.offsetWidth, -1)],
    ] as const;
    for (const [panel, shown, edge] of sides) {
      shown.watch((now) => {
        panel.hidden = edge.hidden = !now;
      });
    }
    const bar = h(
      "header",
      "bar row",
      h("span", "brand row", h("span", "logo", icon("play")), h("span", "", "simtake")),
      this.title,
      this.toolbar,
      this.actions,
      toggleButton("panelLeft", "Left panel", this.showsLeft),
      toggleButton("panelRight", "Right panel", this.showsRight),
    );
    const middle = h("main", "", this.left, sides[0][2], this.view, sides[1][2], this.right);
    document.body.append(h("div", "app", bar, this.banner, middle, this.dock));
  }

  get isPhone(): boolean {
    return PHONE.matches;
  }

  /** Covers the view with a message. */
  say(heading: string, text: string): void {
    fill(this.cover, h("div", { className: "stack", role: "alert" }, h("h2", "", heading), h("p", "muted", text)));
    this.cover.className = "cover";
    this.cover.hidden = false;
  }

  /** The word comes late, so that a short wait shows nothing. */
  sayLoading(): void {
    fill(this.cover, h("div", { className: "waiting", role: "status" }, "Loading…"));
    this.cover.className = "cover loading";
    this.cover.hidden = false;
  }

  uncover(): void {
    this.cover.hidden = true;
  }
}

/** An edge to drag, which sets the style variable `--<name>`. `sign` is the direction in which that grows. */
export function splitter(name: "left" | "right" | "plots", size: () => number, sign: 1 | -1): HTMLElement {
  const upright = name !== "plots";
  const edge = h("div", `splitter ${upright ? "upright" : "level"}`);
  const place = (event: PointerEvent) => (upright ? event.clientX : event.clientY);
  onDrag(edge, (press) => {
    const before = size();
    const [least, most] = upright ? [170, innerWidth * 0.4] : [60, innerHeight * 0.6];
    return (move) => {
      const wanted = clamp(before + sign * (place(move) - place(press)), least, most);
      document.documentElement.style.setProperty(`--${name}`, `${wanted}px`);
    };
  });
  return edge;
}
