/** What the page offers to a part that is mounted into it, such as the recorder. */

import type { Viewport } from "./viewport";

export type Mode = "live" | "playback";

export interface Shell {
  readonly viewport: Viewport;
  /** In the top bar, in both modes. A flex row. */
  readonly toolbar: HTMLElement;
  /** Takes the place of the transport, in live mode. A flex row. */
  readonly dock: HTMLElement;
  /** The side panel's Record tab. It scrolls. */
  readonly panel: HTMLElement;

  /** Loads a scene into the viewport, and shows its prims, cameras and warnings in the panels. */
  loadScene(scene: ArrayBuffer): Promise<void>;

  /** The selected prim's path. */
  readonly selection: string | null;
  onSelection(listener: (path: string | null) => void): void;

  /** `key` is a `KeyboardEvent.key`, such as `r` or ` `. It acts only in live mode. */
  addShortcut(key: string, description: string, action: () => void): void;

  /** Playback puts the recording's scene in the viewport, so on hearing of `live`, load the live one again. */
  readonly mode: Mode;
  setMode(mode: Mode): void;
  onMode(listener: (mode: Mode) => void): void;
  /** Lists the latest recording's episodes. Given one's number (-1 is the last), it switches to playback and plays it. */
  reloadRecording(episode?: number): Promise<void>;
}
