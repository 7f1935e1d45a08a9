import type { ComponentChildren, VNode } from "preact";
import { useId, useRef, useState } from "preact/hooks";
import { Icon } from "./icon.tsx";

/** A native popover anchored to a button. `children` is rendered only while it is open. */
export function Menu({
  label,
  icon,
  children,
}: {
  label: string;
  icon: "more" | "sliders";
  children(close: () => void): ComponentChildren;
}): VNode {
  const id = useId();
  const buttonRef = useRef<HTMLButtonElement>(null);
  const popoverRef = useRef<HTMLDivElement>(null);
  const [position, setPosition] = useState<Record<string, string>>();
  const onBeforeToggle = ({ newState }: ToggleEvent): void => {
    const { top = 0, bottom = 0, right = 0 } = buttonRef.current?.getBoundingClientRect() ?? {};
    const verticalPosition: Record<string, string> =
      bottom < innerHeight * 0.6 ? { top: `${bottom + 4}px` } : { bottom: `${innerHeight - top + 4}px` };
    setPosition(
      newState === "open" ? { ...verticalPosition, right: `${Math.max(8, innerWidth - right)}px` } : undefined,
    );
  };
  return (
    <>
      <button ref={buttonRef} type="button" class="quiet square" aria-label={label} title={label} popovertarget={id}>
        <Icon name={icon} />
      </button>
      <div ref={popoverRef} id={id} class="menu" popover="auto" style={position} onBeforeToggle={onBeforeToggle}>
        {position && children(() => popoverRef.current?.hidePopover())}
      </div>
    </>
  );
}
