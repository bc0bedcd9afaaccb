"""An ordinary Keras training script, which knows nothing of being captured."""
import numpy as np
import tensorflow as tf

assert tf.config.list_physical_devices("GPU")
BATCH = 8
model = tf.keras.applications.ResNet50(weights=None)
model.compile(tf.keras.optimizers.SGD(0.01, momentum=0.9), "sparse_categorical_crossentropy", jit_compile=False)
images = np.random.rand(BATCH, 224, 224, 3).astype("float32")
data = tf.data.Dataset.from_tensors((images, np.random.randint(1000, size=BATCH))).repeat()
checkpoint = tf.keras.callbacks.ModelCheckpoint("weights.h5", save_weights_only=True)
model.fit(data, epochs=2, steps_per_epoch=3, verbose=0, callbacks=[checkpoint])
