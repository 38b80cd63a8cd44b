# One image for the learner, the API and the demo producer. Build it from the repository's root.
FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY stream_linreg /source/stream_linreg
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[avro,onnx]' \
    && useradd --create-home --uid 10001 learner \
    && install --directory --owner learner /store

USER 10001
ENTRYPOINT ["stream-linreg"]
