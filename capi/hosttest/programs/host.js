// V8 samples with SIGPROF, and turns a fault into a Wasm trap.
const assert = require("assert");
const session = new (require("inspector").Session)();
session.connect();
session.post("Profiler.enable");
session.post("Profiler.start");

// (module (memory 0) (func (export "f") (result i32) (i32.load (i32.const 0))))
const bytes = Buffer.from("0061736d010000000105016000017f03020100050301000007050101660000" + "0a0901070041002802000b", "hex");
const { f } = new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports;
for (let i = 0; i < 20000; i++) assert.throws(f, WebAssembly.RuntimeError);
require("child_process").execFileSync("true");

process.on("SIGTERM", () => {
  console.log("goodbye");
  process.exit(143);
});
session.post("Profiler.stop", (error, { profile }) => console.log(profile.samples.length > 0 ? "ready" : "wrong"));
setTimeout(() => {}, 60000);
