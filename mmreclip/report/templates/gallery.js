// Filters and sorts the cards of each gallery, and links the sections. It reads no text of users: a
// card's `data-tags` lists [class index, score, kind], and a box's `data-label` is its class index.

function addControls(gallery) {
  const form = gallery.querySelector('form');
  const container = gallery.querySelector('.cards');
  const cards = [...container.children].map((element) => ({
    element,
    tags: JSON.parse(element.dataset.tags),
  }));

  function updateCards() {
    const { label = '', kind = '', direction } = Object.fromEntries(new FormData(form));
    const isSelected = (selection, index) => selection === '' || Number(selection) === index;
    for (const card of cards) {
      const scores = card.tags
        .filter((tag) => isSelected(label, tag[0]) && isSelected(kind, tag[2]))
        .map((tag) => tag[1]);
      card.score = Math.max(0, ...scores);
      card.element.hidden = scores.length === 0 && (label !== '' || kind !== '');
    }
    for (const box of container.querySelectorAll('.box')) {
      const index = Number(box.dataset.label); // negative for a region that all classes ignore
      box.hidden = index >= 0 && !isSelected(label, index);
    }
    const sorted = cards.toSorted((first, second) => direction * (first.score - second.score));
    container.append(...sorted.map((card) => card.element));
    container.scrollTop = 0;
    const count = cards.filter((card) => !card.element.hidden).length;
    form.querySelector('output').textContent = `${count} of ${cards.length} images`;
  }

  form.addEventListener('change', updateCards);
  form.hidden = false;
  updateCards();
}

document.querySelectorAll('.gallery:has(form)').forEach(addControls);

for (const heading of document.querySelectorAll('h2')) {
  const link = Object.assign(document.createElement('a'), { href: `#${heading.id}` });
  link.textContent = heading.textContent;
  document.querySelector('nav').append(link);
}

for (const frame of document.querySelectorAll('.detection .frame')) {
  frame.addEventListener('click', () => {
    frame.closest('.card').classList.toggle('enlarged');
    frame.scrollIntoView({ block: 'nearest' });
  });
}
