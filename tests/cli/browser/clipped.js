// Every text that is outside its card or its picture, too small to read, or in a column too narrow for words.
(() => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
  document.querySelector("#job-table tbody button")?.click();
  const faults = [];
  const page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) faults.push(`the page is ${page.scrollWidth} px wide`);
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const [text, parent] = [texts.currentNode.data.trim(), texts.currentNode.parentElement];
    const range = document.createRange();
    range.selectNodeContents(texts.currentNode);
    const box = range.getBoundingClientRect();
    if (!text || !box.width || parent.closest("select")) continue;
    const frame = parent.closest("svg, .scroll, .card, header, main").getBoundingClientRect();
    const beyond = Math.max(frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom);
    if (beyond > 1.5) faults.push(`clipped: ${text}`);
    if (Math.min(box.width, box.height) < 7 && text.length > 2) faults.push(`tiny: ${text}`);
    const lines = new Set([...range.getClientRects()].map((line) => line.top)).size;
    if (lines > 2 && text.length / lines < 8) faults.push(`in ${lines} lines: ${text}`);
  }
  return faults;
})();
