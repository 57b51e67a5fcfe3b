async function copy(line) {
  try {
    await navigator.clipboard.writeText(line.textContent);
    return true;
  } catch {
    // A page that is served over plain HTTP has no clipboard object.
    getSelection().selectAllChildren(line);
    return document.execCommand("copy");
  }
}

for (const button of document.querySelectorAll(".command button")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const line = button.parentElement.querySelector("code");
    button.textContent = (await copy(line)) ? "Copied" : "Press Ctrl-C";
  });
  for (const event of ["blur", "mouseleave"]) {
    button.addEventListener(event, () => (button.textContent = "Copy"));
  }
}
