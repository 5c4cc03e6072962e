// Draws the page.

document.title = `${spelled(page.session?.name ?? page.path)} - kvkeep`;
document.querySelector("main").replaceChildren(
  ...(page.session ? sessionPage() : storePage()).filter(Boolean),
  element("footer", `Made by kvkeep ${page.version} at ${date(page.made_ms)}.`));
