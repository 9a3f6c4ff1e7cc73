// Showing the view that the fragment names, and keeping it current.

const VIEWS = new Map(
  Object.entries({
    overview: overviewView,
    trees: treesView,
    examples: examplesView,
    episodes: episodesView,
  }),
);
const REFRESH_MILLISECONDS = 5000;
const main = document.querySelector("main");
let shownView = null;
let latest = 0;

async function render() {
  const turn = ++latest;
  let content, view;
  main.setAttribute("aria-busy", true);
  try {
    const route = currentRoute();
    view = route.view;
    if (view !== shownView) {
      lists.clear();
      sought = "";
    }
    content = VIEWS.has(view)
      ? await VIEWS.get(view)(route, await loadList("overview"))
      : empty("There is no such view.");
  } catch (error) {
    content = h("p.empty", { role: "alert" }, error.message);
  }
  if (turn === latest) show(view, content);
}

/** Within one view, the list stays where it was, and so does the keyboard. */
function show(view, content) {
  const stays = view === shownView;
  const [scrolled, listScrolled] = [main.scrollTop, main.querySelector(".list")?.scrollTop];
  const { name } = document.activeElement;
  const inList = document.activeElement.closest(".list");
  main.replaceChildren(content);
  main.scrollTop = stays ? scrolled : 0;
  if (stays) main.querySelector(".list")?.scrollTo(0, listScrolled);
  const current = main.querySelector(".list [aria-current]");
  current?.scrollIntoView({ block: "nearest" });
  main.querySelector(".conversation")?.scrollTo(0, 1e9);
  const control = name && main.querySelector(`[name="${name}"]`);
  (control || main.querySelector("canvas") || (inList ? current : null))?.focus({
    preventScroll: true,
  });
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.hash === `#/${view}` ? "page" : null;
  }
  shownView = view;
  main.setAttribute("aria-busy", false);
}

/** Only the overview changes under the reader's eyes. */
async function follow() {
  const watching = () => shownView === "overview" && !document.hidden;
  const changed = watching() && (await refreshLists().catch(() => false));
  if (changed && watching()) await render();
  setTimeout(follow, REFRESH_MILLISECONDS);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  document.getElementById("theme").textContent = dark ? "Light" : "Dark";
  main.querySelector("canvas")?.dispatchEvent(new Event("themed"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document
  .getElementById("theme")
  .addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
addEventListener("hashchange", render);
addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  const typing = target.matches("input, select") || ctrlKey || metaKey || altKey;
  if (!typing && (key === "j" || key === "k")) stepTask(key === "j");
});
setTheme(prefersDark.matches);
render();
if (served) setTimeout(follow, REFRESH_MILLISECONDS);
