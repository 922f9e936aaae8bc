// Keeps the scroll position, the focus and the pointer's target useful while the page's content changes.

const BOTTOM_TOLERANCE_PIXELS = 50;

let isFollowing = true;
let previousScrollY = 0;
let focusedControl = null;

/** Whether new output should scroll the page: false from a scroll upward until the page is at the bottom again. */
export function isFollowingOutput() {
  return isFollowing;
}

export function followOutput() {
  isFollowing = true;
  previousScrollY = 0;
}

/** Focuses `fallback` if the focused control was hidden or removed, which leaves the focus on the body. */
export function recoverFocus(fallback) {
  if (focusedControl?.checkVisibility({ visibilityProperty: true }) === false) fallback.focus({ preventScroll: true });
}

addEventListener("scroll", () => {
  const isAtBottom = scrollY + innerHeight > document.body.scrollHeight - BOTTOM_TOLERANCE_PIXELS;
  isFollowing = isAtBottom || (isFollowing && scrollY >= previousScrollY);
  previousScrollY = scrollY;
});

addEventListener("focusin", ({ target }) => (focusedControl = target));

// The first click of a double click replaces or moves its button, so the second would activate another: Stop for Send.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
