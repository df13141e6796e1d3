"""From texts, images and sounds to a model's inputs, and from tokens to text. It needs neither torch nor transformers.

The interface for the rest of the package:

    from tracedmodule.generation.preprocessing import audio, image, inputs, processors, text

    processors.attach_processor(module, processor)    # when tracing; it warns of each part that it leaves out

    tokenizer = text.tokenizer_of(module)             # cached; raises if the module has none
    prompt = text.Prompt.of("Hello")                  # a text, chat messages, or a list of either; `.is_batch`
    tokenizer.encode(prompt, padding_side="left")     # {"input_ids", "attention_mask"}, int64[batch, length]
    tokenizer.decode(new_ids)                         # without special tokens
    tokenizer.decode_stream(iter(new_ids))            # pieces of the same text, each as soon as it is certain

    inputs.audio_inputs(module, clips)                # {"input_features"} or {"input_values"}, in float32
    inputs.image_inputs(module, images)               # {"pixel_values"}, in float32
    audio.is_batch(clips), image.is_batch(images)

Faults of the user's input, and a missing part, raise `PreprocessingError`.
"""
