/** A model's collision shapes, which ride on their bodies and show through whatever hides them. */

import {
  BufferAttribute,
  BufferGeometry,
  EdgesGeometry,
  Group,
  LineBasicMaterial,
  LineSegments,
  type Matrix4,
  Mesh,
  MeshLambertMaterial,
} from "three";
import type { Place } from "./annotations";
import { matrixOf, type Pose } from "./matrices";

export interface ColliderMesh {
  positions: number[];
  indices: number[];
}

export interface Collider extends Place, Pose {
  mesh: number;
}

const SHARP_DEGREES = 25;
const THROUGH = { transparent: true, depthTest: false, depthWrite: false, fog: false };
const SKIN = new MeshLambertMaterial({
  ...THROUGH,
  color: "#19d38a",
  emissive: "#0f9a62",
  opacity: 0.35,
  flatShading: true,
});
const EDGE = new LineBasicMaterial({ ...THROUGH, color: "#7dffc4", opacity: 0.8, toneMapped: false });

export class Colliders extends Group {
  private parts: { carrier: number; local: Matrix4; object: Group }[] = [];
  private geometries: BufferGeometry[] = [];

  show(meshes: ColliderMesh[], colliders: Collider[]): void {
    this.release();
    const skins = meshes.map(({ positions, indices }) =>
      new BufferGeometry()
        .setAttribute("position", new BufferAttribute(Float32Array.from(positions), 3))
        .setIndex(indices),
    );
    const edges = skins.map((skin) => new EdgesGeometry(skin, SHARP_DEGREES));
    this.geometries = [...skins, ...edges];
    this.parts = colliders.map((each) => {
      const object = new Group().add(new LineSegments(edges[each.mesh], EDGE), new Mesh(skins[each.mesh], SKIN));
      object.matrixAutoUpdate = false;
      object.renderOrder = 1;
      this.add(object);
      return { carrier: each.carrier, local: matrixOf(each), object };
    });
  }

  place(poseOf: (carrier: number) => Matrix4): void {
    for (const { carrier, local, object } of this.parts) {
      object.matrix.multiplyMatrices(poseOf(carrier), local);
      object.matrixWorldNeedsUpdate = true;
    }
  }

  release(): void {
    for (const geometry of this.geometries.splice(0)) geometry.dispose();
    this.parts = [];
    this.clear();
  }
}
