// A chat over /v1/chat/completions. What the model writes is only ever put in text nodes.

const element = (id) => document.getElementById(id);
const NEAR_THE_END = 60; // pixels within which the view follows the answer

let messages = [];
let running = null; // the AbortController of the answer in progress

function showProblem(message) {
  element("problem").textContent = message;
  element("problem").hidden = !message;
}

async function request(path, options = {}) {
  const key = element("key").value;
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  element("unlock").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key ? "That API key is wrong." : "");
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function listModels() {
  try {
    const { data } = await (await request("v1/models")).json();
    element("model").replaceChildren(...data.map((model) => new Option(model.id)));
    showProblem("");
  } catch (error) {
    showProblem(error.message);
  }
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The server stopped before the answer ended.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((event) => event.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

function addTurn(role, text) {
  const turn = element("turn").content.firstElementChild.cloneNode(true);
  turn.className = role;
  turn.querySelector(".text").textContent = text;
  element("turns").append(turn);
  turn.scrollIntoView({ block: "end" });
  return turn;
}

function addChunk(turn, { choices: [{ delta, finish_reason }], timings }) {
  const view = element("turns");
  const following = view.scrollHeight - view.scrollTop - view.clientHeight < NEAR_THE_END;
  if (delta.reasoning_content) {
    turn.querySelector("details").hidden = false;
    turn.querySelector(".reasoning").append(delta.reasoning_content);
  }
  turn.querySelector(".text").append(delta.content ?? "");
  if (timings?.predicted_per_second) {
    const speed = `${timings.predicted_n} tokens · ${timings.predicted_per_second.toFixed(1)} tokens/s`;
    turn.querySelector("footer").textContent = finish_reason === "length" ? `${speed} · the context is full` : speed;
  }
  if (following) view.scrollTop = view.scrollHeight;
}

function setRunning(controller) {
  running = controller;
  element("send").hidden = controller !== null;
  element("stop").hidden = controller === null;
  element("question").focus();
}

async function ask(question) {
  const history = messages;
  const asked = { role: "user", content: question };
  const turns = [addTurn("user", question), addTurn("assistant", "")];
  const body = { model: element("model").value, messages: [...history, asked], stream: true, timings_per_token: true };
  showProblem("");
  setRunning(new AbortController());
  try {
    const options = { method: "POST", body: JSON.stringify(body), signal: running.signal };
    for await (const chunk of chunksOf(await request("v1/chat/completions", options))) addChunk(turns[1], chunk);
  } catch (error) {
    if (error.name === "AbortError") turns[1].querySelector("footer").append(" (stopped)");
    else showProblem(error.message);
  }
  setRunning(null);
  const [reasoning, content] = [".reasoning", ".text"].map((part) => turns[1].querySelector(part).textContent);
  if (content || reasoning) {
    history.push(asked, { role: "assistant", content });
  } else if (history === messages) {
    // Nothing came, so the question goes back to be sent again.
    turns.forEach((turn) => turn.remove());
    element("question").value ||= question;
  }
}

element("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const question = element("question").value;
  if (running || !question.trim()) return;
  element("question").value = "";
  ask(question);
});

element("question").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  element("ask").requestSubmit();
});

element("stop").addEventListener("click", () => running?.abort());

element("clear").addEventListener("click", () => {
  running?.abort();
  messages = [];
  element("turns").replaceChildren();
  showProblem("");
});

element("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  listModels();
});

listModels();
