"""The front end for Keras 3, on whichever back end it runs. It has no converters of its own.

TensorFlow's front end reads the files and describes the model, so the names and the dynamic axes are the same on every
back end. On TensorFlow it traces the model too. Otherwise the model goes to its back end's front end as a plain
function. Start at `loader`.

    flat_call         the model as a function of tensors, with its weights and state as arguments
    source_model      gives the traced function the model's names and state
    on_torch          traces that function with `torch.export`, helped by `torch_stand_ins` and `torch_control_flow`
    on_jax            traces it with `jax.export`, after which `tied_axes` restores the axes
"""
