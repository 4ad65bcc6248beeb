// The address says all that a tab shows: the page, the database and the page's own query.

export function here() {
  const [page, text] = location.hash.slice(1).split("?");
  const { database, ...query } = Object.fromEntries(new URLSearchParams(text));
  return { page, database, query };
}

export function address(page, query = {}) {
  const given = Object.entries({ database: here().database, ...query }).filter(
    ([, value]) => value,
  );
  return `#${page}?${new URLSearchParams(given)}`;
}
