// What a form cannot do: copy the key, hand over a study file, and follow a study's progress.
"use strict";

const GONE = "veilfit is not running. Nothing is lost: run the command veilfit site open again.";
const byId = (id) => document.getElementById(id);

byId("copy")?.addEventListener("click", async () => {
  byId("key").select();
  try {
    await navigator.clipboard.writeText(byId("key").value);
    byId("copied").textContent = "Copied. Paste it into a message to the lead.";
  } catch {
    byId("copied").textContent = "The key is selected. Press Ctrl+C to copy it.";
  }
});

byId("study-file")?.addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  try {
    // Just over the largest study, so that a huge file is refused at once.
    const body = file.slice(0, 33 * 2 ** 20);
    const address = `${target.dataset.to}?name=${encodeURIComponent(file.name)}`;
    const answer = await fetch(address, { method: "POST", body });
    const text = await answer.text();
    if (answer.ok) return location.assign(text);
    byId("not-opened").textContent = text;
  } catch {
    byId("not-opened").textContent = GONE;
  }
  target.value = "";
});

// A column that is picked with the mouse is checked at once. Arrow keys pass over many.
let byPointer = false;
addEventListener("pointerdown", () => (byPointer = true));
addEventListener("keydown", () => (byPointer = false));
addEventListener("change", ({ target }) => {
  if (byPointer && target.dataset.applies) byId(target.dataset.applies).click();
});

async function follow(region) {
  try {
    const answer = await fetch(region.dataset.from);
    if (!answer.ok) return location.reload();
    const now = new DOMParser().parseFromString(await answer.text(), "text/html").body.firstChild;
    const shown = region.firstElementChild;
    if (now.dataset.state !== shown.dataset.state) return location.assign(".");
    // A screen reader speaks whenever the region is touched.
    if (!now.isEqualNode(shown)) region.replaceChildren(now);
    setTimeout(follow, 1000, region);
  } catch {
    region.textContent = GONE;
    region.className = "problem";
    for (const button of document.querySelectorAll("button")) button.hidden = true;
  }
}

if (byId("progress")) setTimeout(follow, 500, byId("progress"));
