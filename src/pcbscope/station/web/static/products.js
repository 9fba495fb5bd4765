import { fetchJson, findElement, handleSubmit } from "./page.js";

handleSubmit(findElement("#create"), async (fields) => {
  const product = await fetchJson("POST", "/products", { name: fields.get("name") });
  location.assign(`/products/${product.id}`);
});
