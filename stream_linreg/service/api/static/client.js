// Requests to the API, with the token if there is one. It is forgotten when the tab closes.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value.replace(/[^ -~]/g, "")),
};

export async function request(path, body) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(30_000),
  });
  if (!reply.ok) throw new Refusal(reply.status, (await reply.json()).detail);
  return reply;
}

export const json = async (path, body) => (await request(path, body)).json();
