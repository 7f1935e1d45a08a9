import type { VNode } from "preact";

const ICON_PATHS = {
  sessions: "M4 5h16v11H10l-4 4v-4H4z",
  housekeeping: "M12 7v5l3 2M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0",
  plus: "M12 5v14M5 12h14",
  search: "m20 20-4.5-4.5M17 11a6 6 0 1 1-12 0 6 6 0 0 1 12 0",
  more: "M5 12h.5M12 12h.5M19 12h.5",
  send: "M12 19V5m-6 6 6-6 6 6",
  stop: "M5 5h14v14H5z",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.1",
  sliders: "M4 7h9m4 0h3M4 17h3m4 0h9M15 4v6M9 14v6",
  close: "m6 6 12 12M18 6 6 18",
  edit: "m4 20 1-4L16 5l3 3L8 19z",
  signOut: "M10 5H5v14h5m4-11 4 4-4 4m4-4H9",
};

export function Icon({ name }: { name: keyof typeof ICON_PATHS }): VNode {
  return (
    <svg class={`icon ${name}-icon`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={ICON_PATHS[name]} />
    </svg>
  );
}

export function IconButton({
  name,
  label,
  onClick,
}: {
  name: keyof typeof ICON_PATHS;
  label: string;
  onClick(): void;
}): VNode {
  return (
    <button type="button" class="quiet square" aria-label={label} title={label} onClick={onClick}>
      <Icon name={name} />
    </button>
  );
}
