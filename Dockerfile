# A training image. CUDA comes from the gpu extra, so the host needs only its driver.
FROM python:3.13-slim
COPY . /glimpse
RUN pip install --no-cache-dir --constraint /glimpse/requirements.txt '/glimpse[gpu]'
# Vertex AI mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
# The exec form lets SIGTERM reach the trainer, which then writes a checkpoint.
ENTRYPOINT ["python", "-m", "trainer.task"]
