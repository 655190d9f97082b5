from yobx._startup import run_command

run_command("yobx.tf2onnx.command")
