/** Triangles, with one draw call for all copies. */

import {
  type BufferGeometry,
  DoubleSide,
  DynamicDrawUsage,
  InstancedMesh,
  type Intersection,
  type Material,
  Matrix4,
  MeshBasicMaterial,
  Sphere,
  Vector3,
} from "three";
import { Batch, type NodeTest, type Placement, SELECTED_LAYER } from "./batch";
import type { Nodes } from "./nodes";

const MASK = new MeshBasicMaterial({ side: DoubleSide, fog: false });
const MIRROR = new Matrix4().makeScale(-1, 1, 1);
const EVERYWHERE = new Sphere(new Vector3(), 1e30);
const [world, mirrored] = [new Matrix4(), new Matrix4()];

/** A mirrored copy has its triangles wound the other way, which three.js sees only in a whole mesh's matrix. */
enum Kind {
  Plain,
  Mirrored,
  Selected,
}

export class MeshBatch extends Batch {
  private readonly meshes: (InstancedMesh | undefined)[] = [];
  private readonly owners: number[][] = [[], [], []];

  constructor(
    geometry: BufferGeometry,
    nodes: Nodes,
    readonly materials: Material[],
    private readonly shadows: boolean,
  ) {
    super(geometry, nodes);
  }

  refresh(selected: NodeTest | null, anchor: Vector3): void {
    const room = this.placements.reduce((sum, { copies }) => sum + (copies ? copies.length / 16 : 1), 0);
    if (this.meshes.some((mesh) => mesh && mesh.instanceMatrix.count < room)) this.release();
    for (const owners of this.owners) owners.length = 0;
    // The copies' matrices are float32, so they are taken from the anchor.
    this.position.copy(anchor);
    this.visit((placement, absolute) => {
      const [x, y, z] = [absolute.elements[12], absolute.elements[13], absolute.elements[14]];
      world.copy(absolute).setPosition(x - anchor.x, y - anchor.y, z - anchor.z);
      if (world.determinant() >= 0) this.append(Kind.Plain, placement, world, room);
      else this.append(Kind.Mirrored, placement, mirrored.multiplyMatrices(MIRROR, world), room);
      if (selected?.(placement.node)) this.append(Kind.Selected, placement, world, room);
    });
    const translucent = this.materials.every((material) => material.transparent);
    for (const [kind, mesh] of this.meshes.entries()) {
      if (!mesh) continue;
      mesh.count = this.owners[kind].length;
      mesh.visible = mesh.count > 0;
      mesh.castShadow = this.shadows && this.materials.some((material) => material.opacity > 0.6);
      mesh.instanceMatrix.needsUpdate = true;
      if (mesh.instanceColor) mesh.instanceColor.needsUpdate = true;
      // Only what is translucent is sorted by distance, so only that needs its true bounds worked out.
      mesh.boundingSphere = translucent ? null : EVERYWHERE;
    }
  }

  release(): void {
    for (const mesh of this.meshes.splice(0)) mesh?.removeFromParent().dispose();
  }

  protected nodeAt({ object, instanceId }: Intersection): number | undefined {
    return this.owners[this.meshes.indexOf(object as InstancedMesh)][instanceId ?? 0];
  }

  private append(kind: Kind, placement: Placement, matrix: Matrix4, room: number): void {
    const mesh = this.meshes[kind] ?? this.create(kind, room);
    const place = this.owners[kind].push(placement.node) - 1;
    mesh.setMatrixAt(place, matrix);
    if (placement.color && kind !== Kind.Selected) mesh.setColorAt(place, placement.color);
  }

  private create(kind: Kind, room: number): InstancedMesh {
    const own = this.materials.length > 1 ? this.materials : this.materials[0];
    const mesh = new InstancedMesh(this.geometry, kind === Kind.Selected ? MASK : own, room);
    mesh.instanceMatrix.setUsage(DynamicDrawUsage);
    mesh.frustumCulled = false;
    mesh.receiveShadow = true;
    if (kind === Kind.Mirrored) mesh.scale.x = -1;
    if (kind === Kind.Selected) mesh.layers.set(SELECTED_LAYER);
    mesh.updateMatrixWorld();
    this.meshes[kind] = mesh;
    this.add(mesh);
    return mesh;
  }
}
