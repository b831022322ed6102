/** A recorder's list of targets: discover, search for or select prims, then tick and remove them. */

import { button, checkbox, fill, h, iconButton, input, setLabel, setPressed } from "../ui/dom";
import { type IconName, icon } from "../ui/icons";
import { notify } from "../ui/notices";
import { count } from "../ui/numbers";
import { nameOf, onChange, type SceneLink } from "./parts";
import type { Target } from "./state";

const ICONS: Record<Target["kind"], IconName> = {
  articulation: "diverge",
  rigid_body: "cube",
  camera: "camera",
  xform: "axes",
  prim: "folder",
};

type Send = <Result>(command: string, given: object) => Promise<Result | null>;

export function targetList(link: SceneLink, recorder: "take" | "session"): HTMLElement {
  const { shell } = link;
  const send: Send = (command, given) => link.send(`${recorder}.${command}`, given);
  const list = h("div", "list record-list targets");
  const all = checkbox("", false, (ticked) => send("tick_all", { ticked }));
  const selection = button("Add selection", () => send("add_selection", { path: shell.selection }), { icon: "plus" });
  const showSelection = (path: string | null) => {
    selection.disabled = !path;
    selection.title = path ?? "Click something in the viewport or the tree first";
  };
  shell.onSelection(showSelection);
  showSelection(shell.selection);

  onChange(
    link,
    (state) => state[recorder].targets,
    (targets) => {
      const ticked = targets.filter((target) => target.ticked).length;
      const box = all.control as HTMLInputElement;
      box.checked = ticked > 0;
      box.indeterminate = ticked > 0 && ticked < targets.length;
      setLabel(all, `${ticked} of ${count(targets.length, "target")}`);
      const rows = targets.map((target) => row(target, recorder === "take", send));
      fill(list, ...rows, !rows.length && h("div", "hint", "Nothing to record yet."));
    },
  );
  return h("div", "stack", h("div", "row spread", all, selection), list, search(send), discovery(link, send));
}

function row(target: Target, nested: boolean, send: Send): HTMLElement {
  const { path, ticked, children, links, kind } = target;
  const change = (changed: Partial<Target>) => send("change", { path, ticked, children, ...changed });
  const tick = checkbox(nameOf(path), ticked, (ticked) => change({ ticked }));
  tick.classList.add("grow");
  tick.title = `${path} (${kind.replace("_", " ")})`;
  tick.firstElementChild?.after(icon(ICONS[kind]));
  const below = button("children", () => change({ children: !children }), {
    kind: "quiet",
    title: "Also record everything below it",
  });
  setPressed(below, children);
  const remove = iconButton("trash", `Remove ${path}`, () => send("remove", { path }));
  return h("div", "item", tick, nested ? below : links > 0 && h("span", "muted", count(links, "link")), remove);
}

function search(send: Send): HTMLElement {
  const box = input({ type: "search", placeholder: "Search for a prim to add", ariaLabel: "Search for a prim to add" });
  const matches = h("div", { className: "list record-list matches", hidden: true });
  const close = () => {
    box.value = "";
    matches.hidden = true;
  };
  const match = (path: string) => {
    const onclick = () => {
      close();
      void send("add", { path });
    };
    const name = h("span", "", nameOf(path));
    const parent = h("span", "grow muted ellipsis", path.slice(0, path.lastIndexOf("/")));
    return h("button", { type: "button", className: "item", title: path, onclick }, icon("plus"), name, parent);
  };
  box.oninput = async () => {
    const text = box.value;
    const paths = text.trim() ? await send<string[]>("search", { text }) : null;
    if (box.value !== text) return;
    matches.hidden = !paths;
    fill(matches, ...(paths ?? []).map(match), !paths?.length && h("div", "hint", "No other prim matches."));
  };
  box.onkeydown = ({ key }) => {
    if (key === "Enter" && !matches.hidden) matches.querySelector("button")?.click();
    if (key === "Escape") close();
  };
  return h("div", "stack", box, matches);
}

function discovery(link: SceneLink, send: Send): HTMLElement {
  const root = input({ value: link.state.root, ariaLabel: "Root path", title: "Where to look" });
  const xforms = checkbox("Xforms", false, () => {});
  xforms.title = "Also find transforms that are no rigid bodies";
  const discover = async () => {
    const found = await send<number>("discover", {
      root: root.value.trim(),
      xforms: (xforms.control as HTMLInputElement).checked,
    });
    if (found !== null) notify(`Found ${count(found, "target")} below ${root.value}.`);
  };
  const title = "Add the robots and rigid bodies below this path";
  return h("div", "row discovery", root, xforms, button("Discover", discover, { title }));
}
