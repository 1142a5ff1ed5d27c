//! Names the formats of other frameworks, which are not read, and says how to get their weights out.

const KERAS: &str = "a Keras model, which is not read here. Save its weights with \
    `numpy.savez(FILE, **{w.path: w.numpy() for w in model.weights})`";
const HDF5: &str = "an HDF5 file, such as the weights of a Keras or TensorFlow model, which is not read here. \
    Save its arrays with numpy.savez";
const FLAX: &str = "a Flax (JAX) checkpoint, which is not read here. Save its parameters with \
    `numpy.savez(FILE, **flax.traverse_util.flatten_dict(params, sep='.'))`";
const TENSORFLOW: &str =
    "a TensorFlow model or checkpoint, which is not read here. Convert it to ONNX with tf2onnx";
const TENSORFLOW_LITE: &str =
    "a TensorFlow Lite model, which is not read here. Convert it to ONNX with tf2onnx";
const TENSORRT: &str =
    "a TensorRT engine, which is not read here. Open the ONNX model that it was built from";

const ENDINGS: [(&str, &str); 12] = [
    (".keras", KERAS),
    (".h5", HDF5),
    (".hdf5", HDF5),
    (".msgpack", FLAX),
    (".ocdbt", FLAX),
    ("_CHECKPOINT_METADATA", FLAX),
    (".pb", TENSORFLOW),
    (".index", TENSORFLOW),
    (".tflite", TENSORFLOW_LITE),
    (".engine", TENSORRT),
    (".plan", TENSORRT),
    (".trt", TENSORRT),
];

/// Describes the unsupported format that the file name `name` suggests, if any.
pub fn by_name(name: &str) -> Option<&'static str> {
    if name.contains(".data-0") {
        return Some(TENSORFLOW);
    }
    ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, what)| what)
}

/// Describes the unsupported format of a file that starts with `head`, if it is recognized.
pub(super) fn by_content(head: &[u8]) -> Option<&'static str> {
    match head {
        [0x89, b'H', b'D', b'F', ..] => Some(HDF5),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Some(TENSORFLOW_LITE),
        [b'p' | b'f', b't', b'r', b't', 0..=8, ..] => Some(TENSORRT),
        _ => None,
    }
}
