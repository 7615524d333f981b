/* Files that native/openapi.c serves, as C strings. */
    .section .rodata

    .globl embedded_openapi
embedded_openapi:
    .incbin "native/openapi.json"
    .byte 0

    /* One string after another, up to an empty one. */
    .globl embedded_openapi_parts
embedded_openapi_parts:
    .irp subject, builds, credentials, files, images, injection, nodes, ports, templates, tenancy, terminals, volumes, watches
    .incbin "native/openapi/\subject\().json"
    .byte 0
    .endr
    .byte 0

    .globl embedded_guide
embedded_guide:
    .incbin "native/llms.txt"
    .byte 0

    .section .note.GNU-stack, "", @progbits
