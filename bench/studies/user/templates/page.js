const getElement = (id) => document.getElementById(id);
const study = JSON.parse(getElement("study").textContent);
const { picks: pickCount, verdicts: classLabels } = study;
const pixels = await decompressBase64(getElement("pixels").textContent);

{% include "sessions.js" %}

{% include "zoom.js" %}

const IDLE_TIMEOUT_MS = 5 * 60 * 1000;
const introScreens = study.examples.length ? ["welcome", "examples"] : ["welcome"];
const screens = [...introScreens, ...study.questions.map(() => "question"), "end"];

// The page cannot know who opened it, so it resumes a session only on request.
let state = createSession();
let lastInputAt = Date.now();
let timerStart = performance.now();

async function decompressBase64(base64) {
  const compressed = new Blob([Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))]);
  const stream = compressed.stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function accessStorage(operation) {
  try {
    operation();
  } catch {
    getElement("storage-warning").hidden = false;
    window.onbeforeunload = (event) => event.preventDefault();
  }
}

function storeState() {
  if (hasChoices(state) || sessions.has(state.participant)) accessStorage(() => storeSession(state));
}

const getScreen = () => screens[state.step];
const getCurrentAnswer = () => state.answers[state.step - introScreens.length];

function createCanvas(stimulusIndex) {
  const { width, height } = study;
  const canvas = Object.assign(document.createElement("canvas"), { width, height, role: "img" });
  const image = new ImageData(width, height);
  const levels = pixels.subarray(stimulusIndex * width * height, (stimulusIndex + 1) * width * height);
  levels.forEach((level, index) => image.data.set([level, level, level, 255], 4 * index));
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.ariaLabel = "Handwriting";
  return canvas;
}

function createCard(tag, ...contents) {
  const card = Object.assign(document.createElement(tag), { className: "card" });
  card.append(...contents);
  return card;
}

const createImageCards = (indices) => indices.map((index) => createCard("div", createCanvas(index)));

function showQuestion({ question, order }) {
  const { examples, options } = study.questions[question];
  const questionIndex = state.step - introScreens.length;
  getElement("count").textContent = `Question ${questionIndex + 1} of ${study.questions.length}`;
  getElement("progress").value = questionIndex;
  getElement("stimuli").replaceChildren(...createImageCards(classLabels.length ? options : examples));
  const buttons = order.map((choice, position) => {
    const key = Object.assign(document.createElement("kbd"), { textContent: position + 1 });
    const button = createCard("button", key, classLabels[choice] ?? createCanvas(options[choice]));
    button.onclick = () => selectChoice(position);
    return button;
  });
  getElement("choices").replaceChildren(...buttons);
}

function showChoices() {
  const answer = getCurrentAnswer();
  answer?.order.forEach((choice, position) => {
    getElement("choices").children[position].ariaPressed = answer.chosen.includes(choice);
  });
  getElement("next").ariaDisabled = Boolean(answer) && !isComplete(answer);
  setStatus(answer && pickCount > 1 ? `${answer.chosen.length} of ${pickCount} chosen` : "");
}

function setStatus(text) {
  getElement("status").textContent = text;
}

function describeSession(session) {
  const time = new Date(session.updatedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return `${countAnswers(session)} of ${study.questions.length} answered, ${time}`;
}

function createSessionRow(session) {
  const row = getElement("session-row").content.cloneNode(true);
  row.querySelector("bdi").textContent = session.name || "No name";
  row.querySelector(".progress").textContent = describeSession(session);
  if (session.isSubmitted) row.querySelector(".resume").textContent = "Save again";
  row.querySelector(".resume").onclick = () => openSession(session);
  row.querySelector(".delete").onclick = () => {
    const warning = session.isSubmitted ? "Make sure that their file was saved." : "They are NOT saved yet.";
    if (!confirm(`Delete these answers from this browser? ${warning}`)) return;
    accessStorage(() => deleteSession(session));
    showSessions();
  };
  return row;
}

function showSessions() {
  const isNew = !sessions.has(state.participant);
  const newestFirst = [...sessions.values()].sort((a, b) => b.updatedAt - a.updatedAt);
  for (const [id, isSubmitted] of [["open-sessions", false], ["submitted-sessions", true]]) {
    const rows = newestFirst.filter((session) => session.isSubmitted === isSubmitted).map(createSessionRow);
    getElement(id).querySelector("ul").replaceChildren(...rows);
    getElement(id).hidden = !isNew || !rows.length;
  }
  getElement("load-field").hidden = !isNew;
}

function showControls() {
  const screen = getScreen();
  const saveLabel = state.isSubmitted ? "Save again" : "Save my answers";
  getElement("next").textContent = { welcome: "Start", end: saveLabel }[screen] ?? "Next";
  getElement("back").hidden = screen === "welcome" || state.isSubmitted;
  getElement("save-unfinished").hidden = getElement("shortcuts").hidden = screen !== "question";
  getElement("restart").hidden = screen === "welcome" && !sessions.has(state.participant);
  getElement("participant").hidden = screen === "welcome" || !state.name;
  getElement("participant").querySelector("bdi").textContent = state.name;
  getElement("end-title").textContent = state.isSubmitted ? "Finished" : "One last step: save your answers";
}

function showScreen() {
  const screen = getScreen();
  for (const name of new Set(screens)) getElement(name).hidden = name !== screen;
  getElement("name").value = state.name;
  getElement("resume-options").hidden = screen !== "welcome";
  if (screen === "welcome") showSessions();
  if (screen === "examples") getElement("gallery").replaceChildren(...createImageCards(study.examples));
  if (screen === "question") showQuestion(getCurrentAnswer());
  if (screen === "end") getElement("answer-text").value = formatAnswerFile(state);
  showControls();
  showChoices();
  if (getViewport()) centerViewport();
  onImageResize();
  getElement(screen).querySelector("h1").focus();
  scrollTo(0, 0);
  timerStart = performance.now();
}

// A participant may zoom in, compare, and zoom out to choose, so an answer keeps the maximum.
function onImageResize() {
  if (!getViewport()) return;
  showZoomControls();
  const answer = getCurrentAnswer();
  if (answer) answer.display_height = Math.max(answer.display_height ?? 0, getDisplayHeight());
}

function accumulateTime() {
  const now = performance.now();
  if (getCurrentAnswer()) getCurrentAnswer().seconds += (now - timerStart) / 1000;
  timerStart = now;
}

function selectChoice(position) {
  const answer = getCurrentAnswer();
  const choice = answer.order[position];
  if (pickCount === 1) answer.chosen = [choice];
  else if (answer.chosen.includes(choice)) answer.chosen = answer.chosen.filter((c) => c !== choice);
  else if (isComplete(answer)) return setStatus(`You have ${pickCount}. Choose one again to take it back.`);
  else answer.chosen.push(choice);
  accumulateTime();
  storeState();
  showChoices();
}

function moveByScreens(offset) {
  if (state.isSubmitted) return; // Otherwise the next person could edit the submitted answers.
  accumulateTime();
  state.step = Math.max(0, state.step + offset);
  storeState();
  showScreen();
}

function advanceScreen() {
  if (getScreen() === "end") submitAnswers();
  else if (getCurrentAnswer() && !isComplete(getCurrentAnswer())) setStatus(`Choose ${pickCount} first.`);
  else moveByScreens(1);
}

function saveAnswerFile() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([formatAnswerFile(state)], { type: "application/json" }));
  link.download = getFileName(state);
  link.click();
  const hint = isFinished(state) ? "" : " To continue later, load it on this page's first screen.";
  setStatus(`Look for ${link.download} among your downloads.${hint}`);
}

function submitAnswers() {
  state.isSubmitted = true;
  storeState();
  showControls();
  saveAnswerFile();
}

function openSession(session) {
  if (session.participant !== state.participant) setZoomStack([]);
  state = session;
  getElement("load-error").hidden = true;
  showScreen();
}

async function loadAnswerFile({ target }) {
  const [file] = target.files;
  if (!file) return;
  try {
    const loaded = parseAnswerFile(await file.text());
    const stored = sessions.get(loaded.participant);
    // An older file must not replace answers that this browser has and the file lacks.
    const comparison = stored && (countAnswers(stored) - countAnswers(loaded) || stored.updatedAt - loaded.updatedAt);
    const nextIndex = loaded.answers.findIndex((answer) => !isComplete(answer));
    loaded.step = nextIndex < 0 ? screens.length - 1 : introScreens.length + nextIndex;
    openSession(comparison > 0 ? stored : loaded);
    storeState();
  } catch (error) {
    getElement("load-error").textContent = `${file.name} ${error.message}. Choose a file that this page saved.`;
    getElement("load-error").hidden = false;
    getElement("load-error").scrollIntoView({ block: "nearest" });
  }
  target.value = ""; // Choosing the same file again must fire another change event.
}

// Another participant may take over an idle tab. Date.now() also advances during sleep.
function closeIdleSession() {
  const isIdle = Date.now() - lastInputAt > IDLE_TIMEOUT_MS;
  if (isIdle && (state.step > 0 || sessions.has(state.participant))) openSession(createSession());
}

function onStorage({ key, newValue }) {
  if (!key?.startsWith(storagePrefix)) return;
  const participant = key.slice(storagePrefix.length);
  if (newValue) sessions.set(participant, JSON.parse(newValue));
  else sessions.delete(participant);
  // Synchronize tabs on the same session, or stale answers would overwrite newer ones.
  if (participant === state.participant) openSession(sessions.get(participant) ?? createSession());
  else showSessions();
}

function onKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  // Also match the physical key, since digits need Shift on an AZERTY keyboard.
  const digit = Number(/^(?:Digit)?(\d)$/.exec(/\d/.test(event.key) ? event.key : event.code)?.[1]);
  const labelIndex = classLabels.findIndex((label) => label[0] === event.key.toUpperCase());
  const position = labelIndex < 0 ? (digit + 9) % 10 : labelIndex;
  const isTyping = event.target.matches("input, textarea");
  // After a click on a choice, Enter advances. Space still toggles the choice.
  const handlesEnter = event.target.matches("button:not(.card), summary, textarea, #load");
  let action;
  if (event.key === "Enter" && !handlesEnter) action = advanceScreen;
  else if (event.key === "Backspace" && !isTyping) action = () => moveByScreens(-1);
  else if (getCurrentAnswer() && position < choiceCount) {
    action = () => {
      getElement("choices").children[position].focus();
      selectChoice(position);
    };
  } else return;
  event.preventDefault();
  if (!event.repeat) action();
}

getElement("next").onclick = advanceScreen;
getElement("back").onclick = () => moveByScreens(-1);
getElement("save-unfinished").onclick = saveAnswerFile;
getElement("restart").onclick = () => openSession(createSession());
getElement("load").onchange = loadAnswerFile;
getElement("name").oninput = (event) => {
  state.name = event.target.value;
  storeState();
};
for (const button of document.querySelectorAll("[data-zoom]")) {
  button.onclick = () => {
    zoomImages(button.dataset.zoom);
    onImageResize();
  };
}
visualViewport.addEventListener("resize", onImageResize);
addEventListener("keydown", onKeyDown);
addEventListener("storage", onStorage);
addEventListener("pageshow", (event) => event.persisted && openSession(createSession()));
for (const type of ["keydown", "pointerdown", "click", "scroll"]) {
  addEventListener(type, () => (lastInputAt = Date.now()), { capture: true, passive: true });
}
setInterval(closeIdleSession, 500);

getElement("script-warning").hidden = true;
getElement("controls").hidden = false;
accessStorage(loadStoredSessions);
showScreen();
