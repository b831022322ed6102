/** Icons on a grid of 16, as path data. Those in `SOLID` are filled. */

const circle = (x: number, y: number, r: number) =>
  `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const SOLID = {
  play: "M4.5 3v10l8.5-5z",
  pause: "M4 3h2v10H4zM10 3h2v10h-2z",
  stop: "M4 4h8v8H4z",
  record: circle(8, 8, 4),
  previous: "M12 4v8L6.5 8zM4 4v8",
  next: "M4 4v8l5.5-4zM12 4v8",
  dot: circle(8, 8, 1.5),
};

const OUTLINED = {
  reset: "M3.2 6.5A5 5 0 1 1 3.3 9.8M2.8 3v3.5h3.5",
  loop: "M2.5 8V7a2.5 2.5 0 0 1 2.5-2.5h8M11 2.5l2 2-2 2M13.5 8v1a2.5 2.5 0 0 1-2.5 2.5H3M5 9.5l-2 2 2 2",
  check: "M3 8.5l3.2 3.2L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  minus: "M3 8h10",
  back: "M13 8H3M7 4L3 8l4 4",
  contact: `${circle(8, 6.5, 4.5)}M2 12.5h12${circle(8, 11.8, 1.2)}`,
  force: "M8 1.5v9M4.8 7.3L8 10.5l3.2-3.2M2.5 13.5h11",
  mass: `${circle(8, 8, 5.5)}M8 2.5v11M2.5 8h11M4.2 6.3h2.2V4.2M11.8 9.7H9.6v2.1`,
  plus: "M8 3v10M3 8h10",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  search: `${circle(7, 7, 4.2)}M10.2 10.2l3.3 3.3`,
  filter: "M2.5 3.5h11L9.3 8.6v4.4l-2.6-1.2V8.6z",
  chevron: "M6.5 4.5L10 8l-3.5 3.5",
  frame: `M2.5 5.5v-3h3M10.5 2.5h3v3M13.5 10.5v3h-3M5.5 13.5h-3v-3${circle(8, 8, 1.5)}`,
  follow: `${circle(8, 8, 4)}M8 1.5v4M8 10.5v4M1.5 8h4M10.5 8h4`,
  trail: `M2 13c5 0 1.5-7.5 8-8.2${circle(12, 4.5, 1.8)}`,
  camera: "M2 4.5h8.5v7H2zM10.5 7L14 5v6l-3.5-2",
  ghost: "M3.5 13.5V7a4.5 4.5 0 0 1 9 0v6.5l-2.25-1.5L8 13.5 5.75 12zM6.5 7v.5M9.5 7v.5",
  download: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M3 13.5h10",
  rangeStart: "M8 3H5v10h3M8.5 8H12",
  rangeEnd: "M8 3h3v10H8M4 8h3.5",
  help: `${circle(8, 8, 6.2)}M6.2 6.4a1.8 1.8 0 1 1 2.7 1.6c-.6.3-.9.6-.9 1.2M8 11.4v.1`,
  info: `${circle(8, 8, 6.2)}M8 7.5V11M8 5v.1`,
  warning: "M8 2.5l6.2 11H1.8zM8 6.8v3M8 11.7v.1",
  panelLeft: "M2 3h12v10H2zM6 3v10",
  panelRight: "M2 3h12v10H2zM10 3v10",
  plot: "M2 2.5v11h12M4.5 10l2.5-4 2.5 2.5L13 4",
  cube: "M8 2l5.2 3v6L8 14l-5.2-3V5zM2.8 5L8 8l5.2-3M8 8v6",
  axes: "M6.5 9.5v-7M6.5 9.5h7M6.5 9.5l-4 4",
  joint: `${circle(8, 6, 2.2)}M6.6 7.8L3 13M10.2 6H14`,
  folder: "M2 4h4.5L8 5.5h6V12.5H2z",
  light: `${circle(8, 8, 2.5)}M8 2v1M8 13v1M2 8h1M13 8h1M3.8 3.8l.7.7M11.5 11.5l.7.7M3.8 12.2l.7-.7M11.5 4.5l.7-.7`,
  diverge: "M2 8h4c3 0 3-4 8-4M6 8c3 0 3 4 8 4",
};

export type IconName = keyof typeof SOLID | keyof typeof OUTLINED;

const PATHS: Record<IconName, string> = { ...SOLID, ...OUTLINED };
const SVG = "http://www.w3.org/2000/svg";

export function icon(name: IconName): SVGElement {
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", "0 0 16 16");
  picture.setAttribute("class", name in SOLID ? "icon solid" : "icon");
  picture.setAttribute("aria-hidden", "true");
  picture.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return picture;
}
