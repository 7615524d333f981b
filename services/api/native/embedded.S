/* Files that native/openapi.c serves, as C strings. */
    .section .rodata

    .globl embedded_openapi
embedded_openapi:
    .incbin "native/openapi.json"
    .byte 0

    .globl embedded_guide
embedded_guide:
    .incbin "native/llms.txt"
    .byte 0

    .section .note.GNU-stack, "", @progbits
