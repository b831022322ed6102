/** The canvas: its size, its clicks, and drawing a picture only when one is asked for. */

import { type Camera, NeutralToneMapping, Raycaster, type Scene, Vector2, WebGLRenderer } from "three";
import type { Frame } from "./lens";
import { Outline } from "./outline";
import { BACKGROUND } from "./surroundings";

const CLICK_PIXELS = 4;
const NO_WEBGL =
  "This browser cannot draw in 3D: WebGL 2 is missing or switched off. Turn on graphics acceleration in its settings, or try another browser.";

interface Listener {
  draw(): void;
  resized(): void;
  clicked(event: PointerEvent): void;
}

export class Screen {
  readonly element = document.createElement("div");
  readonly canvas = document.createElement("canvas");
  readonly whole: Frame = { x: 0, y: 0, width: 1, height: 1 };
  private readonly renderer: WebGLRenderer;
  private readonly outline = new Outline();
  private readonly observer: ResizeObserver;
  private request = 0;
  private closed = false;

  constructor(
    private readonly host: HTMLElement,
    private readonly listener: Listener,
  ) {
    const context = this.canvas.getContext("webgl2", { antialias: true, alpha: false });
    if (!context) throw new Error(NO_WEBGL);
    this.renderer = new WebGLRenderer({ canvas: this.canvas, context });
    this.renderer.toneMapping = NeutralToneMapping;
    this.renderer.autoClear = this.renderer.shadowMap.autoUpdate = false;
    this.renderer.shadowMap.enabled = true;
    Object.assign(this.element.style, { position: "absolute", inset: "0", overflow: "hidden" });
    Object.assign(this.canvas.style, { display: "block", width: "100%", height: "100%" });
    if (getComputedStyle(host).position === "static") host.style.position = "relative";
    this.element.append(this.canvas);
    host.prepend(this.element);
    this.canvas.addEventListener("webglcontextrestored", () => this.invalidate());
    this.listenForClicks();
    this.measure();
    this.observer = new ResizeObserver(() => {
      if (!this.measure()) return;
      listener.resized();
      this.flush(); // Resizing blanks the canvas, and a frame later would be seen as a flash.
    });
    this.observer.observe(host);
  }

  invalidate(): void {
    if (!this.closed) this.request ||= requestAnimationFrame(() => this.flush());
  }

  paint(scene: Scene, camera: Camera, frame: Frame, outlined: boolean): void {
    const { renderer } = this;
    const { x, y, width, height } = frame;
    if (width < this.whole.width || height < this.whole.height) {
      renderer.setClearColor("#08090b");
      renderer.clear();
    }
    renderer.setViewport(x, y, width, height);
    renderer.setScissor(x, y, width, height);
    renderer.setScissorTest(true);
    renderer.setClearColor(BACKGROUND);
    renderer.clear();
    renderer.shadowMap.needsUpdate = true;
    renderer.render(scene, camera);
    if (outlined) this.outline.draw(renderer, scene, camera, width, height);
    renderer.setScissorTest(false);
  }

  /** The ray under the pointer, or null if that is outside the frame. */
  rayAt({ offsetX, offsetY }: PointerEvent, camera: Camera, { x, y, width, height }: Frame): Raycaster | null {
    const place = new Vector2((2 * (offsetX - x)) / width - 1, 1 - (2 * (offsetY - y)) / height);
    if (Math.max(Math.abs(place.x), Math.abs(place.y)) > 1) return null;
    const ray = new Raycaster();
    ray.setFromCamera(place, camera);
    return ray;
  }

  release(): void {
    this.closed = true;
    cancelAnimationFrame(this.request);
    this.observer.disconnect();
    this.outline.release();
    this.renderer.dispose();
    this.renderer.forceContextLoss();
    this.element.remove();
  }

  private flush(): void {
    cancelAnimationFrame(this.request);
    this.request = 0;
    this.listener.draw();
  }

  /** Returns whether the size changed. */
  private measure(): boolean {
    const [width, height] = [Math.max(this.host.clientWidth, 1), Math.max(this.host.clientHeight, 1)];
    const ratio = Math.min(devicePixelRatio, 2);
    if (width === this.whole.width && height === this.whole.height && ratio === this.renderer.getPixelRatio())
      return false;
    Object.assign(this.whole, { width, height });
    this.renderer.setDrawingBufferSize(width, height, ratio);
    return true;
  }

  private listenForClicks(): void {
    let press: PointerEvent | null = null;
    this.canvas.addEventListener("pointerdown", (event) => {
      press = event.button === 0 && event.isPrimary ? event : null;
    });
    this.canvas.addEventListener("pointermove", ({ clientX, clientY }) => {
      if (press && Math.hypot(clientX - press.clientX, clientY - press.clientY) > CLICK_PIXELS) press = null;
    });
    this.canvas.addEventListener("pointerup", (event) => {
      if (press) this.listener.clicked(event);
      press = null;
    });
  }
}
