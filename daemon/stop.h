/* The two ways in which a daemon ends. Loop thread. */
#ifndef DAEMON_STOP_H
#define DAEMON_STOP_H

/* Ends every job after its round in hand, or after stop_grace_ms, answers everyone, and exits. */
void stop_cleanly(void);

/* As struct residence_hooks wants it. */
void stop_for_fault(const char *cause, int op);

#endif
