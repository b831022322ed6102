/** The names of nodes: the tree that the user sees, with every lane's copy of the stage. */

import type { SceneData } from "./format";
import type { Nodes } from "./nodes";

export interface PrimNode {
  path: string;
  name: string;
  type: string;
  /** An index into the same list, or -1. */
  parent: number;
  animated: boolean;
}

export class Prims {
  /** Parents first. It includes the groups that hold the lanes, which are not nodes. */
  readonly list: PrimNode[] = [];
  readonly cameras: string[];
  private readonly places = new Map<string, number>();
  private readonly nodes = new Map<string, number>();

  constructor(
    private readonly scene: SceneData,
    nodes: Nodes,
  ) {
    for (const [lane, home] of scene.homes.entries()) {
      // A take may name a body in a way that is no USD path. The prims' own paths win over such names.
      for (const [body, path] of scene.bodyPaths.entries()) {
        this.nodes.set(home ? home + path.replace(/^\/World(?=\/)/, "") : path, lane * nodes.size + scene.bodies[body]);
      }
    }
    for (let node = 0; node < nodes.count; node++) {
      const index = node % nodes.size;
      const prim = this.list[this.add(this.pathOf(node))];
      this.nodes.set(prim.path, node);
      prim.animated = nodes.animated[node] > 0;
      if (scene.paths[index]) Object.assign(prim, { name: scene.names[index], type: scene.types[index] });
    }
    this.cameras = this.list.filter((prim) => prim.type === "Camera").map((prim) => prim.path);
  }

  pathOf(node: number): string {
    const size = this.scene.paths.length;
    return this.scene.homes[Math.floor(node / size)] + this.scene.paths[node % size];
  }

  nodeOf(path: string | null): number | undefined {
    return path === null ? undefined : this.nodes.get(path);
  }

  has(path: string): boolean {
    return this.places.has(path);
  }

  /** A test for the nodes at and below a path. */
  within(path: string): (node: number) => boolean {
    const node = this.nodeOf(path);
    const prefix = `${node === undefined ? path : this.pathOf(node)}/`;
    const known: boolean[] = [];
    return (each) => {
      known[each] ??= `${this.pathOf(each)}/`.startsWith(prefix);
      return known[each];
    };
  }

  private add(path: string): number {
    if (!path) return -1;
    let place = this.places.get(path);
    if (place === undefined) {
      const cut = path.lastIndexOf("/");
      const parent = this.add(path.slice(0, cut));
      place = this.list.push({ path, name: path.slice(cut + 1), type: "Xform", parent, animated: false }) - 1;
      this.places.set(path, place);
    }
    return place;
  }
}
