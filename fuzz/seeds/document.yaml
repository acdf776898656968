swagger: "2.0"
host: localhost
paths:
  /a:
    put: &a
      parameters:
        - { name: f, in: formData, type: array, collectionFormat: csv, items: { type: string } }
      responses: { 200: { schema: { $ref: "#/definitions/A" } } }
    get: *a
definitions:
  A: { type: string, format: date-time }
