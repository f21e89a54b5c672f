// A session is one participant's state. Each has its own localStorage key, so that participants
// who share a browser never overwrite each other.
const storagePrefix = `htgbench-${study.id}-`;
const choiceCount = classLabels.length || study.questions[0].options.length;
const sessions = new Map();

const getRange = (count) => [...Array(count).keys()];
const isComplete = (answer) => answer.chosen.length === pickCount;
const countAnswers = (session) => session.answers.filter(isComplete).length;
const isFinished = (session) => countAnswers(session) === study.questions.length;
const hasChoices = (session) => session.answers.some((answer) => answer.chosen.length > 0);

function createParticipantId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0");
}

// The order of questions and images is a function of study.id and participant, so image positions
// vary between participants, and an answer file is enough to restore a session.
function createSession(participant = createParticipantId()) {
  let seed = BigInt(`0x${participant}`) ^ BigInt(`0x${study.id}`);
  const sampleIndex = (limit) => {
    seed = BigInt.asUintN(64, seed * 6364136223846793005n + 1442695040888963407n); // Knuth's MMIX
    return Number(seed >> 32n) % limit;
  };
  const samplePermutation = (count) => {
    const order = [];
    for (const index of getRange(count)) order.splice(sampleIndex(index + 1), 0, index);
    return order;
  };
  const answers = samplePermutation(study.questions.length).map((question) => ({
    question,
    order: classLabels.length ? getRange(choiceCount) : samplePermutation(choiceCount),
    chosen: [],
    seconds: 0,
  }));
  const scripted = Boolean(navigator.webdriver);
  return { participant, name: "", step: 0, answers, scripted, isSubmitted: false, updatedAt: 0 };
}

// These three throw if the browser denies or has no storage. `sessions` is updated regardless.
function loadStoredSessions() {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix))) {
    const session = JSON.parse(localStorage.getItem(key));
    sessions.set(session.participant, session);
  }
}

function storeSession(session) {
  session.updatedAt = Date.now();
  sessions.set(session.participant, session);
  localStorage.setItem(storagePrefix + session.participant, JSON.stringify(session));
}

function deleteSession({ participant }) {
  sessions.delete(participant);
  localStorage.removeItem(storagePrefix + participant);
}

function getFileName(session) {
  const id = session.participant.slice(0, 8);
  if (isFinished(session)) return `answers-${id}.json`;
  return `unfinished-${id}-${countAnswers(session)}-of-${study.questions.length}.json`;
}

function formatAnswerFile(session) {
  const answers = session.answers
    .filter(isComplete)
    .map((answer) => ({ ...answer, seconds: Math.round(answer.seconds * 10) / 10 }));
  const file = {
    format: "htgbench-answers",
    version: 1,
    study: study.id,
    participant: session.participant,
    name: session.name,
    saved: new Date().toISOString(),
    scripted: session.scripted || Boolean(navigator.webdriver),
    answers,
  };
  return `${JSON.stringify(file, null, 1)}\n`;
}

// Return the session in `text`, or throw an Error whose message can follow the file's name.
function parseAnswerFile(text) {
  const requireValid = (condition, message = "is damaged") => {
    if (!condition) throw new Error(message);
  };
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    requireValid(!text.includes("htgbench-answers"));
  }
  requireValid(file?.format === "htgbench-answers", "is not an answer file");
  requireValid(file.study === study.id, "belongs to another study");
  requireValid(file.version === 1, "was saved by a newer version of this page");
  requireValid(/^[0-9a-f]{16}$/.test(file.participant) && typeof file.name === "string");
  requireValid(Array.isArray(file.answers) && Number.isFinite(Date.parse(file.saved)));
  const session = createSession(String(file.participant));
  for (const entry of file.answers) {
    const answer = session.answers.find(({ question }) => question === entry?.question);
    requireValid(answer && !isComplete(answer) && Number.isFinite(entry.seconds));
    requireValid(Array.isArray(entry.chosen) && isComplete(entry));
    requireValid(new Set(entry.chosen).size === pickCount);
    requireValid(entry.chosen.every((choice) => answer.order.includes(choice)));
    const { chosen, seconds, display_height } = entry; // Pages without zoom saved no display_height.
    requireValid(display_height === undefined || (Number.isInteger(display_height) && display_height >= 0));
    Object.assign(answer, { chosen, seconds, display_height });
  }
  const scripted = Boolean(file.scripted);
  return { ...session, name: file.name, scripted, updatedAt: Date.parse(file.saved) };
}
