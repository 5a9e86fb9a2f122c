// server-everything listens on every interface and has no option for that. Preloaded with `node -r`, this gives it
// a free port on loopback instead, and prints the URL.
const http = require("node:http");
const { Server } = require("node:net");

http.Server.prototype.listen = function () {
  return Server.prototype.listen.call(this, { host: "127.0.0.1", port: 0 }, () => {
    console.log(`http://127.0.0.1:${this.address().port}/mcp`);
  });
};
