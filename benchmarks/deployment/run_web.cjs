// Runs a model in onnxruntime-web's WebAssembly build. `runners.by_script` describes the arguments.
const fs = require("node:fs");
const ort = require("onnxruntime-web");

const ARRAYS = {
  bool: Uint8Array,
  float32: Float32Array,
  float64: Float64Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
};

function decoded({ type, dims, data }) {
  const values = type === "string" ? data : new ARRAYS[type](new Uint8Array(Buffer.from(data, "hex")).buffer);
  return new ort.Tensor(type, values, dims);
}

function encoded({ type, dims, data }) {
  const values = type === "string" ? data : Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("hex");
  return { type, dims, data: values };
}

async function main(model, exchange) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(model));
  const runs = [];
  for (const feed of JSON.parse(fs.readFileSync(exchange, "utf8"))) {
    const results = await session.run(Object.fromEntries(Object.entries(feed).map(([name, x]) => [name, decoded(x)])));
    runs.push(session.outputNames.map((name) => encoded(results[name])));
  }
  fs.writeFileSync(exchange, JSON.stringify(runs));
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(String(error));
  process.exit(1);
});
