for (const image of document.querySelectorAll("figure.whole img")) {
  const rows = JSON.parse(image.dataset.rows);
  const columns = JSON.parse(image.dataset.columns);
  const caption = image.parentNode.querySelector("figcaption");
  const resting = caption.textContent;
  const index = (offset, length, count) => Math.max(0, Math.min(Math.floor((offset / length) * count), count - 1));
  image.onmousemove = (event) => {
    const row = index(event.offsetY, image.clientHeight, rows.length);
    const column = index(event.offsetX, image.clientWidth, columns.length);
    const thread = rows[row] + columns[column];
    caption.textContent = `[${row}, ${column}]: thread ${thread}, lane ${thread % 32} of warp ${thread >> 5}`;
  };
  image.onmouseleave = () => (caption.textContent = resting);
}
