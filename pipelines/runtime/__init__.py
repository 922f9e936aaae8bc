"""Infrastructure that all Beam jobs share: options, runners, the shuffle and the output directory.

    options = parse_beam_options(beam_flags)
    with (
        OutputDirectory.acquire(path, success_file="_report.json", is_output_name=..., overwrite=...) as output,
        Job(options, output, requirements=["pyarrow"], input_bytes=size) as job,
    ):
        shuffle = Shuffle.from_job(job, "key", compute_bucket_count(size))
        blocks = job.create_tasks(tasks) | job.map("Read", partition_rows, shuffle)
        results = blocks | GroupByBucket(job, shuffle) | job.map("Write", write_bucket, output)
        job.run({"input": blocks, "output": results}, commit)

A stage yields ShuffleBlocks, which go to a shuffle, and TaskResults, which go to `commit`.
"""
