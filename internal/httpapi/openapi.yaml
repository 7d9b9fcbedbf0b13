openapi: 3.0.3
info:
  title: tierlog
  version: "1"
  description: >-
    Append to and read from a tiered log. Offset ranges include their start and exclude their end.
    A query parameter or JSON field that is not listed here is refused.
servers:
  - url: http://127.0.0.1:8092
security:
  - {}
  - password: []

paths:
  /healthz:
    get:
      operationId: alive
      summary: The process is alive, also as a standby.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
  /readyz:
    get:
      operationId: ready
      summary: The node serves requests.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        "503": {$ref: "#/components/responses/Retry"}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics. Needs read on every topic.
      responses:
        "200": {$ref: "#/components/responses/Text"}
        4XX: {$ref: "#/components/responses/Refused"}

  /v1/status:
    get:
      operationId: status
      summary: The node, and the topics and groups that the user may see.
      responses:
        "200":
          description: The status.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        <<: &failures
          4XX: {$ref: "#/components/responses/Refused"}
          "500": {$ref: "#/components/responses/Failed"}
          "503": {$ref: "#/components/responses/Retry"}
  /v1/flush:
    post:
      operationId: flush
      summary: Returns once everything acknowledged so far is in the bucket.
      responses:
        "204": {description: It is in the bucket.}
        <<: *failures

  /v1/topics:
    get:
      operationId: listTopics
      summary: The topics on which the user has a right, without their settings.
      responses:
        "200":
          description: The topics, by name.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [topics]
                properties:
                  topics: {type: array, items: {$ref: "#/components/schemas/Topic"}}
        <<: *failures
  /v1/topics/{topic}:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    get:
      operationId: showTopic
      summary: A topic's settings, and what each tier holds.
      responses:
        "200": {$ref: "#/components/responses/Topic"}
        <<: *failures
    put:
      operationId: createTopic
      summary: Creates a topic. One that exists gives 200 if it has the settings given, else 409.
      requestBody: {$ref: "#/components/requestBodies/Settings"}
      responses:
        "200": {$ref: "#/components/responses/Topic"}
        "201": {$ref: "#/components/responses/Topic"}
        <<: *failures
    patch:
      operationId: alterTopic
      summary: Changes the settings given. Null restores a default; a greater "partitions" adds partitions.
      requestBody: {$ref: "#/components/requestBodies/Settings"}
      responses:
        "200": {$ref: "#/components/responses/Topic"}
        <<: *failures
    delete:
      operationId: deleteTopic
      summary: Deletes a topic from both tiers.
      responses:
        "204": {description: It is deleted.}
        <<: *failures

  /v1/topics/{topic}/records:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    post:
      operationId: appendRecords
      summary: Appends records. A body with a bad line is refused whole.
      description: Content-Encoding may be gzip, zstd, deflate or snappy (the block format).
      parameters:
        - {name: format, in: query, schema: {type: string, enum: [values, records], default: values}, description: With records each line or element is a NewRecord.}
        - {name: key, in: query, allowEmptyValue: true, schema: {type: string}, description: The key of every record.}
        - {name: partition, in: query, schema: {type: integer, minimum: 0}, description: The partition of every record. The default goes by the key as in Kafka.}
        - {name: acks, in: query, schema: {type: string, enum: [all, "1"], default: all}}
      requestBody:
        content:
          text/plain: {schema: {type: string, description: A value a line. Empty lines count.}}
          application/x-ndjson: {schema: {type: string, description: A JSON value a line. Blank lines are skipped.}}
          application/json:
            schema:
              description: An array of values, or one or more values in a row.
              anyOf: [{type: array, items: {$ref: "#/components/schemas/NewRecord"}}, {nullable: true}]
          "*/*": {schema: {type: string, format: binary, description: One value.}}
      responses:
        "200":
          description: The records are as durable as the topic promises.
          content: {application/json: {schema: {$ref: "#/components/schemas/Appended"}}}
        <<: *failures
  /v1/topics/{topic}/partitions/{n}/records:
    parameters:
      - {$ref: "#/components/parameters/Topic"}
      - {name: "n", in: path, required: true, schema: {type: integer, minimum: 0}}
    get:
      operationId: readRecords
      summary: Streams records from either tier.
      description: >-
        A read that fails after it has begun ends with an Error as its last line or event,
        and the connection is broken. In a cluster a change of leader is such a failure, and a
        request for events gets an error event in place of a 503.
      parameters:
        - {name: from, in: query, schema: {$ref: "#/components/schemas/Position"}, description: The default is start.}
        - {name: epoch, in: query, schema: {type: integer, minimum: 0}, description: The epoch of the record before from. If the log has diverged the answer is 409.}
        - {name: to, in: query, schema: {$ref: "#/components/schemas/Position"}, description: The position to stop before. The default is end unless the read waits.}
        - {name: key, in: query, allowEmptyValue: true, schema: {type: string}, description: Only the records of this key.}
        - {name: limit, in: query, schema: {type: integer, minimum: 0}, description: At most this many records.}
        - {name: wait, in: query, schema: {type: string, example: 30s}, description: "How long to wait at the end for each further record, or forever. The default is 0, and forever for events."}
        - {name: Last-Event-ID, in: header, schema: {type: string, example: "42:7"}, description: Replaces from and epoch.}
      responses:
        "200":
          description: One Record a line or, if Accept asks for them, an event.
          headers:
            Tierlog-From: {schema: {type: integer}, description: The offset that the read begins at. Only a stream with nothing but an error event lacks it.}
            Tierlog-To: {schema: {type: integer}, description: The offset that it stops before if that is known.}
          content:
            application/x-ndjson: {schema: {type: string}}
            text/event-stream: {schema: {type: string}}
        <<: *failures
    delete:
      operationId: trim
      summary: Deletes the records before a position.
      parameters:
        - {name: to, in: query, required: true, schema: {$ref: "#/components/schemas/Position"}}
      responses:
        "200":
          description: The new log start.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [start]
                properties: {start: {$ref: "#/components/schemas/Count"}}
        <<: *failures
  /v1/topics/{topic}/keys/{key}:
    parameters:
      - {$ref: "#/components/parameters/Topic"}
      - {name: key, in: path, required: true, schema: {type: string}, description: Any bytes when percent-encoded.}
    get:
      operationId: getKey
      summary: The newest value of a key; 404 if it is absent or deleted.
      parameters:
        - {name: partition, in: query, schema: {type: integer, minimum: 0}, description: The default searches all.}
      responses:
        "200":
          description: The value or, if Accept is application/x-ndjson, the whole Record.
          headers:
            Tierlog-Partition: {required: true, schema: {type: integer}}
            Tierlog-Offset: {required: true, schema: {type: integer}}
            Tierlog-Epoch: {required: true, schema: {type: integer}}
            Tierlog-Timestamp: {required: true, schema: {type: integer}, description: Unix milliseconds.}
          content:
            application/octet-stream: {schema: {type: string, format: binary}}
            application/x-ndjson: {schema: {type: string}}
        <<: *failures

  /v1/groups:
    get:
      operationId: listGroups
      summary: The groups that the user may read.
      responses:
        "200":
          description: The groups, by name.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [groups]
                properties:
                  groups: {type: array, items: {$ref: "#/components/schemas/Group"}}
        <<: *failures
  /v1/groups/{group}:
    parameters: [{$ref: "#/components/parameters/Group"}]
    delete:
      operationId: deleteGroup
      summary: Deletes a group's offsets; 409 while it has members.
      responses:
        "204": {description: It is deleted.}
        <<: *failures
  /v1/groups/{group}/offsets:
    parameters: [{$ref: "#/components/parameters/Group"}]
    get:
      operationId: showGroup
      summary: Committed offsets and lag.
      responses:
        "200": {$ref: "#/components/responses/Group"}
        <<: *failures
    put:
      operationId: commitOffsets
      summary: Commits the positions given, and leaves the others; 409 while the group has members.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Commits"}}}
      responses:
        "200": {$ref: "#/components/responses/Group"}
        <<: *failures

components:
  securitySchemes:
    password: {type: http, scheme: basic}

  parameters:
    Topic: {name: topic, in: path, required: true, schema: {type: string, pattern: "^[A-Za-z0-9._-]{1,249}$"}}
    Group: {name: group, in: path, required: true, schema: {type: string}}

  requestBodies:
    Settings:
      content:
        application/json:
          schema:
            type: object
            example: {partitions: 4, retention.ms: 30d}
            additionalProperties:
              nullable: true
              anyOf: [{type: string}, {type: number}, {type: boolean}, {type: array, items: {type: string}}]

  responses:
    Text:
      description: Plain text.
      content: {text/plain: {schema: {type: string}}}
    Topic:
      description: The topic, with its settings.
      content: {application/json: {schema: {$ref: "#/components/schemas/Topic"}}}
    Group:
      description: The group.
      content: {application/json: {schema: {$ref: "#/components/schemas/Group"}}}
    Refused:
      description: The request is at fault, and changed nothing.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Failed:
      description: The disk failed, or data is damaged.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Retry:
      description: Try again. After busy nothing was written; after unavailable a write may have been.
      headers:
        Retry-After: {required: true, schema: {type: integer}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}

  schemas:
    Count: {type: integer, format: int64, minimum: 0}
    Time: {type: string, format: date-time}
    Position:
      type: string
      description: "start, end, an offset, -N offsets before the end, an RFC 3339 time, a date in UTC, or a time ago such as -1h."
    Error:
      type: object
      additionalProperties: false
      required: [code, error]
      properties:
        code:
          type: string
          enum: [bad_request, unauthenticated, forbidden, not_found, method_not_allowed, conflict, truncated,
                 too_large, unsupported_encoding, out_of_range, busy, unavailable, internal]
        error: {type: string}
        line: {type: integer, minimum: 1, description: The line of the body that is at fault.}

    Record:
      type: object
      description: Bytes that are not UTF-8 come in the _base64 field in place of the plain one.
      additionalProperties: false
      required: [partition, offset, epoch, timestamp, headers]
      properties:
        partition: {type: integer}
        offset: {$ref: "#/components/schemas/Count"}
        epoch: {type: integer, description: The leader epoch.}
        timestamp: {type: integer, format: int64, description: Unix milliseconds.}
        <<: &pair
          key: {type: string, nullable: true}
          key_base64: {type: string, format: byte}
          value: {type: string, nullable: true}
          value_base64: {type: string, format: byte}
        headers: &headers
          type: array
          items: {type: object, additionalProperties: false, properties: *pair}
    NewRecord:
      type: object
      description: >-
        It needs a value, which is null to delete the key. A key or value that is JSON other than
        a string is stored as its text. A Record is a NewRecord; its offset and epoch are ignored.
      properties:
        <<: *pair
        key: {nullable: true}
        value: {nullable: true}
        headers: {oneOf: [*headers, {type: object}]}
        timestamp: {oneOf: [{type: integer, format: int64}, {$ref: "#/components/schemas/Time"}], description: The default and 0 mean now.}
        partition: {type: integer}
    Appended:
      type: object
      additionalProperties: false
      required: [count, partitions]
      properties:
        count: {$ref: "#/components/schemas/Count"}
        partitions:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [partition, count, first_offset, last_offset, epoch]
            properties:
              partition: {type: integer}
              count: {$ref: "#/components/schemas/Count"}
              first_offset: {$ref: "#/components/schemas/Count"}
              last_offset: {$ref: "#/components/schemas/Count"}
              epoch: {type: integer}

    Topic:
      type: object
      additionalProperties: false
      required: [name, id, durability, declared, internal, partitions]
      properties:
        name: {type: string}
        id: {type: string, description: New each time that the name is created.}
        durability: {type: string, enum: [page-cache, disk, bucket]}
        declared: {type: boolean, description: The configuration file names it; the API cannot change it.}
        internal: {type: boolean}
        settings:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, value, overridden, doc]
            properties:
              name: {type: string}
              value: {type: string, description: In plain bytes and milliseconds.}
              overridden: {type: boolean}
              doc: {type: string}
        partitions: {type: array, items: {$ref: "#/components/schemas/Partition"}}
    Partition:
      type: object
      description: The bucket holds the offsets from start to shipped, and the disk those from local_start to end.
      additionalProperties: false
      required: [partition, loaded, start, local_start, tiered, shipped, end, local_bytes, remote_bytes, remote_segments,
                 unshipped_bytes, upload_lag_ms, appended_records, appended_bytes, read_bytes]
      properties:
        partition: {type: integer}
        loaded: {type: boolean, description: While it is false the figures are 0.}
        start: {$ref: "#/components/schemas/Count"}
        local_start: {$ref: "#/components/schemas/Count"}
        tiered: {type: integer, format: int64, description: The end of the segment objects.}
        shipped: {type: integer, format: int64, description: The end of the segment objects and the tail.}
        end: {type: integer, format: int64, description: The high watermark.}
        local_bytes: {$ref: "#/components/schemas/Count"}
        remote_bytes: {type: integer, format: int64, description: Of segment objects before compression.}
        remote_segments: {$ref: "#/components/schemas/Count"}
        unshipped_bytes: {$ref: "#/components/schemas/Count"}
        upload_lag_ms: {type: integer, format: int64, description: The age of the oldest change that the bucket lacks.}
        appended_records: {type: integer, format: int64, description: This and the next two count from started_at.}
        appended_bytes: {$ref: "#/components/schemas/Count"}
        read_bytes: {$ref: "#/components/schemas/Count"}
        error: {type: string, description: "A recent failure of background work, or that the leader does not answer."}
        replication:
          type: object
          description: Present in a cluster, where the figures are the leader's and its counters start with each epoch.
          additionalProperties: false
          required: [leader, epoch, replicas, in_sync, min_in_sync, under_replicated]
          properties:
            leader: {type: integer, description: -1 if there is none.}
            epoch: {type: integer, description: Rises with each election.}
            replicas: {type: array, items: {type: integer}, description: The preferred leader comes first. Those that a reassignment adds come last.}
            in_sync: {type: array, items: {type: integer}}
            min_in_sync: {type: integer}
            under_replicated: {type: boolean, description: A replica is out of sync or there is no leader.}

    Group:
      type: object
      additionalProperties: false
      required: [name, state, members, offsets]
      properties:
        name: {type: string}
        state: {type: string, example: Stable}
        members: {type: integer}
        offsets:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [topic, partition, offset, epoch, committed_at]
            properties:
              topic: {type: string}
              partition: {type: integer}
              offset: {type: integer, format: int64, description: The next offset to read.}
              epoch: {type: integer, description: That of the record before offset; -1 if there is none.}
              lag: {type: integer, format: int64, description: Absent while the partition is not loaded or no leader answers.}
              metadata: {type: string}
              committed_at: {$ref: "#/components/schemas/Time"}
    Commits:
      type: object
      additionalProperties: false
      required: [offsets]
      properties:
        offsets:
          type: array
          minItems: 1
          items:
            type: object
            additionalProperties: false
            required: [topic, offset]
            properties:
              topic: {type: string}
              partition: {type: integer, description: The default is all of them.}
              offset: {oneOf: [{type: integer, format: int64}, {$ref: "#/components/schemas/Position"}]}
              epoch: {type: integer}
              metadata: {type: string, maxLength: 4096}

    Status:
      type: object
      additionalProperties: false
      required: [version, started_at, now, epoch, read_only, upload_lag_ms, bucket, disk, cache, topics, groups]
      properties:
        version: {type: string}
        started_at: {$ref: "#/components/schemas/Time"}
        now: {$ref: "#/components/schemas/Time"}
        epoch: {type: integer, format: int64, description: Rises at each takeover of the bucket.}
        slot: {type: integer, description: Present with remote.slots.}
        read_only: {type: boolean}
        upload_lag_ms: {type: integer, format: int64, minimum: 0, description: In a cluster the greatest of any member that answers.}
        bucket:
          type: object
          additionalProperties: false
          properties:
            url: {type: string}
            error: {type: string, description: Present while requests to it fail.}
        disk: &disk
          type: object
          additionalProperties: false
          required: [bytes, limit]
          properties:
            bytes: {$ref: "#/components/schemas/Count"}
            limit: {$ref: "#/components/schemas/Count"}
        cache:
          type: object
          additionalProperties: false
          required: [bytes, hits, misses]
          properties:
            bytes: {$ref: "#/components/schemas/Count"}
            hits: {$ref: "#/components/schemas/Count"}
            misses: {$ref: "#/components/schemas/Count"}
        cluster: {$ref: "#/components/schemas/Cluster"}
        topics: {type: array, items: {$ref: "#/components/schemas/Topic"}}
        groups: {type: array, items: {$ref: "#/components/schemas/Group"}}
        groups_error: {type: string, description: Why groups may be incomplete.}
    Cluster:
      type: object
      description: The cluster as the node that answers sees it. A single node has none.
      additionalProperties: false
      required: [node, controller, members, under_replicated, under_min_in_sync, leaderless]
      properties:
        node: {type: integer, description: The node that answers.}
        controller: {type: integer, description: -1 if there is none.}
        etcd_error: {type: string, description: Present while the node is out of touch with etcd. The rest may then be stale.}
        members: {type: array, items: {$ref: "#/components/schemas/Member"}}
        under_replicated: {type: integer, description: Partitions of any topic with a leader and a replica out of sync.}
        under_min_in_sync: {type: integer, description: Those of them with fewer than min.insync.replicas in sync.}
        leaderless: {type: integer, description: Partitions of any topic without a leader.}
    Member:
      type: object
      additionalProperties: false
      required: [node, kafka, leaving, leaders]
      properties:
        node: {type: integer}
        rack: {type: string}
        kafka: {type: string, description: The address that Kafka clients are told.}
        leaving: {type: boolean, description: It is stopping.}
        leaders: {type: integer, description: The partitions that it leads.}
        error: {type: string, description: Why there are no vitals.}
        vitals:
          type: object
          description: What it reports of itself.
          additionalProperties: false
          required: [version, upload_lag_ms, disk]
          properties:
            version: {type: string}
            upload_lag_ms: {$ref: "#/components/schemas/Count"}
            disk: *disk
            bucket_error: {type: string}
            etcd_error: {type: string}
