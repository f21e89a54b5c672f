// One zoom level applies to every image, so that size gives no cue.
// A level is a minimum image height in CSS pixels. Without one, the images fit the window.
const ZOOM_LEVELS = [36, 52, 72, 104];
const MIN_ZOOM_RATIO = 1.2;
let zoomStack = [];

const getViewport = () => document.querySelector("section:not([hidden]) .viewport");
const getImageHeight = () => getViewport().querySelector("canvas").getBoundingClientRect().height;
const findNextZoomLevel = () => ZOOM_LEVELS.find((level) => level >= MIN_ZOOM_RATIO * getImageHeight());

// Includes the browser's own pinch zoom.
const getDisplayHeight = () => Math.round(getImageHeight() * visualViewport.scale);

function setZoomStack(levels) {
  zoomStack = levels;
  document.documentElement.style.setProperty("--zoom-height", `${levels.at(-1) ?? 0}px`);
}

function showZoomControls() {
  for (const button of document.querySelectorAll("[data-zoom]")) {
    button.ariaDisabled = button.dataset.zoom === "in" ? !findNextZoomLevel() : !zoomStack.length;
  }
}

// The ink of every image is centered, so the default `fraction` shows a part of each.
function centerViewport(fraction = 0.5) {
  const viewport = getViewport();
  viewport.scrollLeft = fraction * viewport.scrollWidth - viewport.clientWidth / 2;
}

function zoomImages(direction) {
  const { scrollLeft, clientWidth, scrollWidth } = getViewport();
  if (direction === "out") setZoomStack(zoomStack.slice(0, -1));
  else if (findNextZoomLevel()) setZoomStack([...zoomStack, findNextZoomLevel()]);
  centerViewport((scrollLeft + clientWidth / 2) / scrollWidth);
}
