/* spaceport-step, which builds/task.c sends into guests. */
    .section .rodata

    .globl step_program, step_program_end
step_program:
    .incbin STEP_PROGRAM_FILE
step_program_end:

    .section .note.GNU-stack, "", @progbits
