// Runs models in TensorFlow.js, on its cpu back end. `node oracle.js JOBS.json RESULTS.json`
// A job is {path, feeds}. If it has `code`, that builds a layers model, which is first saved at `path`.
const fs = require("fs");
const paths = require("path");
const tf = require("@tensorflow/tfjs");

const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
const bytesOf = (buffer) => buffer.buffer.slice(buffer.byteOffset, buffer.byteOffset + buffer.length);

function decode({ dtype, shape, data }) {
  const values = dtype === "string" ? data : new ARRAYS[dtype](bytesOf(Buffer.from(data, "base64")));
  return tf.tensor(values, shape, dtype);
}

function encode(tensor) {
  const values = tensor.dataSync();
  const type = ARRAYS[tensor.dtype]; // After a cast, the values may still be in an array of the old type.
  const data = type ? Buffer.from(type.from(values).buffer).toString("base64") : values;
  return { dtype: tensor.dtype, shape: tensor.shape, data };
}

async function save(code, path) {
  const model = new Function("tf", "L", code)(tf, tf.layers);
  model.weights.forEach((weight, seed) => {
    const isVariance = weight.name.includes("variance");
    weight.write(tf.randomUniform(weight.shape, isVariance ? 0.5 : -0.7, isVariance ? 2 : 0.7, "float32", seed + 1));
  });
  const write = async ({ weightSpecs, weightData, ...rest }) => {
    const weightsManifest = [{ paths: ["./weights.bin"], weights: weightSpecs }];
    fs.writeFileSync(path, JSON.stringify({ ...rest, weightsManifest }));
    fs.writeFileSync(paths.join(paths.dirname(path), "weights.bin"), Buffer.from(weightData));
    return {};
  };
  await model.save(tf.io.withSaveHandler(write));
}

async function load(path) {
  const document = JSON.parse(fs.readFileSync(path, "utf8"));
  const groups = document.weightsManifest;
  const shards = groups.flatMap((group) => group.paths).map((name) => paths.join(paths.dirname(path), name));
  const weightData = bytesOf(Buffer.concat(shards.map((shard) => fs.readFileSync(shard))));
  const handler = tf.io.fromMemory({ ...document, weightSpecs: groups.flatMap((group) => group.weights), weightData });
  return document.modelTopology.node ? tf.loadGraphModel(handler) : tf.loadLayersModel(handler);
}

async function run({ path, code, feeds }) {
  if (code) await save(code, path);
  const model = await load(path);
  const results = [];
  for (const feed of feeds) {
    const inputs = feed.map(decode);
    const outputs = await (model.executeAsync ? model.executeAsync(inputs) : model.predict(inputs));
    results.push([outputs].flat().map(encode));
  }
  return { results };
}

async function main([jobs, results]) {
  await tf.setBackend("cpu");
  const answers = [];
  for (const job of JSON.parse(fs.readFileSync(jobs, "utf8"))) {
    answers.push(await run(job).catch((error) => ({ error: String(error) })));
  }
  fs.writeFileSync(results, JSON.stringify(answers));
}

main(process.argv.slice(2));
