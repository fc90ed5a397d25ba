// Keeps a plan's button true to the screen: to the fields above it, and to the plan that the reader has seen.

// A field that is left empty means its default.
const shown = (field) => (field.type === "checkbox" ? (field.checked ? "1" : "") : field.value.trim() || field.dataset.default) ?? "";

function planned(approval, field) {
  const value = new FormData(approval).getAll(field.name).map((text) => text.trim()).join(" ");
  return (field.type === "checkbox" ? (value ? "1" : "") : value || field.dataset.default) ?? "";
}

function followFields() {
  const approval = document.querySelector("#approval form");
  if (!approval) return;
  const fields = [...document.querySelectorAll("form[data-plans] input[name]")];
  const isStale = fields.some((field) => shown(field) !== planned(approval, field));
  document.getElementById("edited").hidden = !isStale;
  const button = approval.querySelector("button.primary");
  button.disabled = isStale || button.hasAttribute("data-barred");
}

// The last plan that was shown, and what had been asked for.
let seen = {};
function noticeNewPlan() {
  const plan = document.querySelector("#review [data-digest]");
  if (!plan) return;
  const present = { digest: plan.dataset.digest, asked: plan.closest("[data-panel]").dataset.panel };
  if (present.asked === seen.asked && present.digest !== seen.digest) {
    const notice = Object.assign(document.createElement("p"), { className: "problem warn" });
    notice.textContent =
      `The plan changed at ${new Date().toISOString().slice(11, 19)} UTC, because the files or the warehouse did. ` +
      "Review it again. Any confirmations were cleared.";
    document.getElementById("replanned").replaceChildren(notice);
  }
  seen = present;
}

document.addEventListener("input", followFields);
document.addEventListener("updated", followFields);
document.addEventListener("updated", noticeNewPlan);
