// The steady clock of a thread that drives a GPU. It moves only when the thread waits for a stream.
#pragma once

// Stops the calling thread's clock, if it still runs, and moves it on by `seconds`.
void clock_advance(double seconds);
// Gives the thread the real clock back.
void clock_release(void);
