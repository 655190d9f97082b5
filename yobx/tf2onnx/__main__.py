from yobx.tf2onnx.command import main

main()
