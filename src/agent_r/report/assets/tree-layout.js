// Placing a tree from left to right: a column for each step, and rows packed without overlap.

/** For each node: {column, row, children, leadsToWin}. A parent's id is below its children's. */
function layOut(nodes) {
  const places = nodes.map(({ won }) => ({ column: 0, row: 0, children: [], leadsToWin: won }));
  nodes.forEach(({ parent }, id) => id && places[parent].children.push(id));

  // An outline holds a subtree's first and last row in each column, counted from its root's row.
  const outlines = [];
  for (let id = nodes.length - 1; id >= 0; id--) {
    const { children } = places[id];
    const packed = [];
    for (const child of children) {
      const outline = outlines[child];
      const gaps = outline
        .slice(0, packed.length)
        .map(([first], at) => packed[at][1] - first + (at ? 1.4 : 1));
      const row = (places[child].row = most(gaps, 0));
      outline.forEach(
        ([first, last], at) => (packed[at] = [packed[at]?.[0] ?? first + row, last + row]),
      );
      places[id].leadsToWin ||= places[child].leadsToWin;
      outlines[child] = null;
    }
    const middle = children.length ? places[children.at(-1)].row / 2 : 0;
    for (const child of children) places[child].row -= middle;
    outlines[id] = [[0, 0], ...packed.map(([first, last]) => [first - middle, last - middle])];
  }

  places[0].row = most(
    outlines[0].map(([first]) => -first),
    0,
  );
  nodes.forEach(({ parent }, id) => {
    if (!id) return;
    places[id].row += places[parent].row;
    places[id].column = places[parent].column + 1;
  });
  return places;
}
