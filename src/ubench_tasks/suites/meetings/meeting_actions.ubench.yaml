name: meeting_actions
description: States the action items that a meeting agreed on, each with its owner and deadline.
system: >-
  List the agreed action items in the meeting transcript, one short sentence each:
  "The ROLE will ACTION by DEADLINE." Give a deadline only if one was agreed.
  Leave out work that is done, cancelled or only an idea.
  If there is nothing to do, reply "No action items." Write nothing else.
examples:
  - question: "Curator: The labels in the fossil room have faded.\nArchivist: I'll reprint them by Tuesday.\nCurator: Good. One of the cases also has a loose hinge.\nTechnician: I'll tighten it."
    answer: "The archivist will reprint the fossil room labels by Tuesday. The technician will tighten the loose hinge."
  - question: "Coach: How was the turnout on Sunday?\nCaptain: Nineteen, our best this year.\nCoach: The sunshine must have helped."
    answer: "No action items."
  - question: "Conductor: Are the violin parts copied?\nLibrarian: Yes, since last week.\nConductor: That leaves the piano. Please tune it by Monday.\nTuner: I'm away until then. Thursday?\nConductor: Thursday is fine."
    answer: "The tuner will tune the piano by Thursday."
data: {test: meeting_actions.jsonl}
generation: {max_new_tokens: 64}
checks: [meaning]
gates: {meaning: 0.8}
