// Updates the page in place, so that focus, typed text, scroll positions and open sections survive.

// Set by the user or by a script, not by the server.
const CLIENT_ATTRIBUTES = new Set(["open", "aria-busy"]);

export function morphChildren(parent, wanted) {
  const byId = new Map([...parent.children].filter((child) => child.id).map((child) => [child.id, child]));
  const wantedIds = new Set([...wanted.children].map((child) => child.id));
  for (const [id, child] of byId) if (!wantedIds.has(id)) child.remove();
  let current = parent.firstChild;
  for (const node of [...wanted.childNodes]) {
    const twin = node.id ? byId.get(node.id) : current?.id ? undefined : current;
    if (twin?.nodeName !== node.nodeName) {
      parent.insertBefore(node, current);
      continue;
    }
    // Moving an element would take the focus from it, so what stands in its way goes instead.
    while (current !== twin && current && !current.id) {
      const next = current.nextSibling;
      current.remove();
      current = next;
    }
    if (twin === current) current = current.nextSibling;
    else parent.insertBefore(twin, current);
    morph(twin, node);
  }
  while (current) {
    const next = current.nextSibling;
    current.remove();
    current = next;
  }
}

function morph(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = wanted.nodeValue;
    return;
  }
  // A panel keeps what it shows until its own request is answered.
  const isSamePanel = node.hasAttribute("data-panel") && node.dataset.panel === wanted.dataset.panel;
  if (isSamePanel || wanted.hasAttribute("data-keep")) return;
  for (const { name } of [...node.attributes]) {
    if (!wanted.hasAttribute(name) && !CLIENT_ATTRIBUTES.has(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value && name !== "open") node.setAttribute(name, value);
  }
  morphChildren(node, wanted);
}
