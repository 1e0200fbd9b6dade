/* Weak memory for the models. A model defines ACTORS and WORDS, then includes this.
 *
 * A store waits in its actor's buffer, and buffered stores to different words reach memory in any order. A plain load
 * may give the value that the word had at the actor's last acquire. Words hold values below 255. */

/* A step of a handshake. check.sh defines each name as 1, and then takes one step out at a time. */
#define STEP(name, statement) if :: name -> statement :: else fi

#define AT(actor, word) ((actor) * WORDS + (word))

byte memory[WORDS];
byte buffered[ACTORS * WORDS]; /* the value plus 1; 0 is none */
byte buffered_count[ACTORS];
byte acquired[ACTORS * WORDS];
hidden byte each;

inline store(actor, word, value)
{
    d_step {
        buffered_count[actor] = buffered_count[actor] + (buffered[AT(actor, word)] == 0);
        buffered[AT(actor, word)] = value + 1
    }
}

/* Before a store it makes a release. Between a store and a load it is a full fence. */
inline fence(actor)
{
    buffered_count[actor] == 0
}

/* An atomic load, as a poll makes it. */
#define load(actor, word) (buffered[AT(actor, word)] -> buffered[AT(actor, word)] - 1 : memory[word])

inline acquire(actor)
{
    d_step {
        for (each : 0 .. WORDS - 1) {
            acquired[AT(actor, each)] = memory[each]
        }
        skip
    }
}

inline load_plain(actor, word, into)
{
    if
    :: into = memory[word]
    :: into = acquired[AT(actor, word)]
    fi
}

active [ACTORS * WORDS] proctype drain()
{
end:
    do
    :: d_step {
           buffered[_pid] -> memory[_pid % WORDS] = buffered[_pid] - 1;
           buffered[_pid] = 0;
           buffered_count[_pid / WORDS]--
       }
    od
}
