/** The recorder's own styles, which only a live page needs. */

const RULES = `
.record-button .icon { color: var(--bad); }
.record-button.active, .record-button.active:hover:enabled { background: #d23b33; color: #fff; }
.record-button.active .icon { color: inherit; }
.record-clock { min-width: 52px; margin-left: 6px; font-size: 13px; font-weight: 600; }
.record-light { white-space: nowrap; }
.record-light::before {
  display: inline-block; width: 8px; height: 8px; margin-right: 7px; border-radius: 50%;
  background: var(--bad); opacity: 0.5; content: "";
}
.record-light.running::before { opacity: 1; }
.record-marks .record-light { margin-right: 6px; }
.record-note { padding: 8px; border-radius: 5px; background: var(--chosen); overflow-wrap: anywhere; }
.record-panel hr { width: 100%; margin: 2px 0; border: 0; border-top: 1px solid var(--line); }
.record-panel progress { width: 100%; height: 4px; border-radius: 2px; overflow: hidden; appearance: none; }
.record-panel progress::-webkit-progress-bar { background: var(--raised); }
.record-panel progress::-webkit-progress-value { background: var(--bad); }
.record-panel progress::-moz-progress-bar { background: var(--bad); }
.record-panel .even > * { flex: 1; }
.record-panel .segments { background: var(--deep); }
.record-panel .spread { justify-content: space-between; }
.record-panel .wrap { flex-wrap: wrap; }
.record-panel .badge { max-width: 100%; }
.record-panel .discovery .input { flex: 1; width: 0; }
.record-list { max-height: 150px; margin: 0 -6px; }
.record-list .item { width: 100%; }
.record-list .icon { width: 14px; height: 14px; color: var(--muted); }
.record-list .button { height: 20px; padding: 0 6px; font-size: 11px; }
.record-list .button.square { width: 20px; padding: 0; }
.record-list .button[aria-pressed="false"] { color: var(--muted); text-decoration: line-through; }
.record-list .hint { padding: 3px 6px; }
.record-list.ended .item { background: none; cursor: default; }
.record-list.matches { margin: 0; border: 1px solid var(--line); border-radius: 5px; background: var(--deep); }
.actuators {
  display: grid; grid-template-columns: fit-content(40%) minmax(0, 1fr) 36px; align-items: center; gap: 4px 8px;
  max-height: 210px; overflow: hidden auto;
}
.actuator { display: contents; }
.actuator .mono { text-align: right; }
.actuator input { width: 100%; height: 17px; margin: 0; background: none; cursor: pointer; appearance: none; }
.actuator input::-webkit-slider-runnable-track { height: 3px; border-radius: 2px; background: var(--edge); }
.actuator input::-moz-range-track { height: 3px; border-radius: 2px; background: var(--edge); }
.actuator input::-webkit-slider-thumb {
  width: 11px; height: 11px; margin-top: -4px; border-radius: 50%; background: var(--accent); appearance: none;
}
.actuator input::-moz-range-thumb { width: 11px; height: 11px; border: 0; background: var(--accent); }
`;

export function addLooks(): void {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(RULES);
  document.adoptedStyleSheets.push(sheet);
}
