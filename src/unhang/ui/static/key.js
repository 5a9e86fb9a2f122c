// This browser's key: see pairing.py. Scripts can sign with it, but cannot read it.
// A browser may allow no storage, and has no cryptography on plain HTTP off loopback. It then needs each new link.

const HMAC = { name: "HMAC", hash: "SHA-256" };
const bytes = (text) => new TextEncoder().encode(text);

export async function keepKey(text) {
  try {
    const key = await crypto.subtle.importKey("raw", bytes(text), HMAC, false, ["sign"]);
    await inStore("readwrite", (store) => store.put(key, "key"));
  } catch {}
}

/** Null if there is no key. */
export async function sign(challenge) {
  try {
    const signature = await crypto.subtle.sign(HMAC, await inStore("readonly", (s) => s.get("key")), bytes(challenge));
    return [...new Uint8Array(signature)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  } catch {
    return null;
  }
}

async function inStore(mode, makeRequest) {
  const opening = indexedDB.open("unhang");
  opening.onupgradeneeded = () => opening.result.createObjectStore("keys");
  const database = await resultOf(opening);
  return resultOf(makeRequest(database.transaction("keys", mode).objectStore("keys"))).finally(() => database.close());
}

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
